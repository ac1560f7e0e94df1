"""Operators that change each element."""
