"""`saved`."""
