"""The folders that `save` and `cache` write."""
