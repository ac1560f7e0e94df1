"""`concatenate`."""
