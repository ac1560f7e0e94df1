"""Example records: feature specs, parsing and writing."""
