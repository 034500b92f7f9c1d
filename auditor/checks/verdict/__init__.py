"""Groups the findings by likely cause, and states the verdict."""
