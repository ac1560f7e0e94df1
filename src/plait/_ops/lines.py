"""`lines`."""
