"""`compare`: decides whether a candidate model may replace the approved one, from audits of the same rows."""
