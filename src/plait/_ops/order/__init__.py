"""Operators that choose which elements come, and in what order."""
