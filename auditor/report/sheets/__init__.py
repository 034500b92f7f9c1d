"""Writes and reads the spreadsheets that people fill in."""
