"""Reads users' files: their formats, columns and labels."""
