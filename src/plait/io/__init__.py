"""Feature specs, parsing and writing of Example records."""

from plait.io._features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    LabelsFeature,
    RaggedFeature,
    RawFeature,
    VarLenFeature,
)
from plait.io._media import AudioFeature, ImageFeature, MaskFeature
from plait.io._parsing import parse_example, parse_sequence_example, parse_single_example, parse_single_sequence_example
from plait.io._serialize import serialize_example
from plait.io._tensor import TensorFeature, decode_raw, parse_tensor, serialize_tensor
from plait.io._writer import TFRecordWriter

__all__ = [
    "AudioFeature",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "ImageFeature",
    "LabelsFeature",
    "MaskFeature",
    "RaggedFeature",
    "RawFeature",
    "TFRecordWriter",
    "TensorFeature",
    "VarLenFeature",
    "decode_raw",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "serialize_example",
    "serialize_tensor",
]
