"""The formats other than TFRecord, which the commands reach through their public datasets."""
