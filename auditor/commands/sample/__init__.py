"""`sample`: chooses the rows to label, and records their sampling weights."""
