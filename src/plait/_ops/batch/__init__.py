"""Operators that group elements."""
