"""The stored formats, and the values that one stage passes to the next."""
