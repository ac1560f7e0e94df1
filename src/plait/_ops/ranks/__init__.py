"""Dividing a dataset among processes."""
