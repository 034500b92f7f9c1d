"""The baseline for multi-label data."""
