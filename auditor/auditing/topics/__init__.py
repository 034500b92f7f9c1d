"""Finds topics that are new since calibration, or in which the model's errors gather."""
