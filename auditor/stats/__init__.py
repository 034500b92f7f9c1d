"""Counts the row table, and computes rates, confidence bounds and significance tests."""
