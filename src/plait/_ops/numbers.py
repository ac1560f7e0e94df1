"""`numbers`."""
