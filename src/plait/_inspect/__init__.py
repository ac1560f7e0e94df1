"""Looking at a pipeline: `explain`, `profile` and `show`."""
