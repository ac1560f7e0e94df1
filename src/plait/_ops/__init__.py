"""The operators, one family to a file. None of them imports `Dataset`."""
