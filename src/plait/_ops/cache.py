"""`cache`."""
