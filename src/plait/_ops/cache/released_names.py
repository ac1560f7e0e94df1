"""Where classes and functions of plait's that have moved stood when they were released.

A fingerprint names each by its module, and the caches that users hold must still be served.
"""

_NAMES = {
    "_ops.cropping": "Recipe",
    "_ops.distribute": "Share",
    "_ops.lines": "_fixed_records _text_lines",
    "_ops.window": "DatasetSpec",
    "io._features": "FixedLenFeature FixedLenSequenceFeature LabelsFeature RaggedFeature RawFeature VarLenFeature",
    "io._folder": "Folder",
    "io._media": "AudioFeature ImageFeature MaskFeature",
    "io._parsing": "parse_example parse_sequence_example parse_single_example parse_single_sequence_example",
    "io._plain": "Frame",
    "io._serialize": "serialize_example",
    "io._tensor": "TensorFeature decode_raw parse_tensor serialize_tensor",
    "io._writer": "TFRecordWriter",
}
_HOMES = {name: f"plait.{module}" for module, names in _NAMES.items() for name in names.split()}


def released_module(module: str, name: str) -> str:
    """The module that a fingerprint gives for something of this qualified name."""
    return _HOMES.get(name.partition(".")[0], module) if module.startswith("plait._") else module
