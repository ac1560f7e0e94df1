"""Tar files as WebDataset writes them."""
