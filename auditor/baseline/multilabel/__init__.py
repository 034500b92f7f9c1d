"""A baseline for several labels a row."""
