"""`review`: applies a filled review sheet to a copy of the data."""
