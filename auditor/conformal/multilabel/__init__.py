"""Scores for multi-label data, where each label is a binary problem."""
