"""Folders that TensorFlow Datasets wrote."""
