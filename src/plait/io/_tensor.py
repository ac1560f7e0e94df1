"""Tensors."""

TensorFeature = decode_raw = parse_tensor = serialize_tensor = None
