"""Reads labels from every source, and resolves them to one label and one weight for each row."""
