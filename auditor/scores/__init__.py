"""Rows as numbers in, scores out: rows by classes, finite, in float64, and higher is stranger."""
