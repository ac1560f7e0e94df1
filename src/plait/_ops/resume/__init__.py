"""Matching a state with a pipeline, which may have changed in the ways that `allow_changes` permits."""
