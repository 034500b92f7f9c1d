"""Finds texts that are nearly the same, within a file and between it and the reference rows."""
