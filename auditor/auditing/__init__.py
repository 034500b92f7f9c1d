"""Runs one audit: opens the inputs, scores and counts the rows, runs the checks, and builds the result."""
