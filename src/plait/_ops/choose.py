"""`choose`."""
