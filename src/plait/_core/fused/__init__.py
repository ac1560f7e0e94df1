"""The row program, and the lazy columns through which native stages join one job."""
