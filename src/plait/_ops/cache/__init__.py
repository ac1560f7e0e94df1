"""Storing an epoch, in memory or in files."""
