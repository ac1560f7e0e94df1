"""Background work: prefetching, and threads and processes for user functions."""
