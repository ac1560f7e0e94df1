"""Tables: Parquet, CSV, JSON Lines, Arrow in memory, and ArrayRecord as a table of one column."""
