"""Where bytes are, whatever their format: paths, object stores, indexes, caches and atomic writes."""
