"""`tune`: searches for the best conformal settings on part of the calibration rows."""
