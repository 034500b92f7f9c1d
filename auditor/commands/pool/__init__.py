"""`pool`: combines the audits of several periods into one statement."""
