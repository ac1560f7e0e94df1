"""Feature specs, parsing and writing of Example records."""

from plait._formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    LabelsFeature,
    RaggedFeature,
    RawFeature,
    VarLenFeature,
)
from plait._formats.example.functions import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from plait._formats.example.media import AudioFeature, ImageFeature, MaskFeature, VideoFeature
from plait._formats.example.serialize import serialize_example
from plait._formats.example.tensor import TensorFeature, decode_raw, parse_tensor, serialize_tensor
from plait._formats.folder import list_classes
from plait._formats.tfrecord.writer import TFRecordWriter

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
    "VideoFeature",
    "decode_raw",
    "list_classes",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "serialize_example",
    "serialize_tensor",
]
