"""`distribute`."""
