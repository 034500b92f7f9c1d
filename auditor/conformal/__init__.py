"""Nonconformity scores, p-values and prediction sets. Works on arrays, and knows nothing of models or files.

Scores are finite float64 arrays of rows by classes. A higher score means that the class fits the row less well.
"""
