"""`filter`."""
