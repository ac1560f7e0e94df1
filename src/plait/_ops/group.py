"""`group`."""
