"""`interleave`."""
