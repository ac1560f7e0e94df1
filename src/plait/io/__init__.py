"""Feature specs, parsing and writing of Example records."""

from plait.io._features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    LabelsFeature,
    RaggedFeature,
    RawFeature,
    VarLenFeature,
)
from plait.io._parsing import parse_example, parse_sequence_example, parse_single_example, parse_single_sequence_example
from plait.io._serialize import serialize_example
from plait.io._writer import TFRecordWriter

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "LabelsFeature",
    "RaggedFeature",
    "RawFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "serialize_example",
]
