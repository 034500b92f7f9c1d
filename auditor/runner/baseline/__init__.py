"""Fits, stores and applies a baseline: the calibrated predictors, thresholds and reference rows."""
