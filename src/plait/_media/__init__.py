"""Decoding of pictures, sound and video: what the public functions, the features and `random_crop` share."""
