"""`rebatch`."""
