"""Feeds training loops from several datasets at once."""

from plait import io as io
from plait._core.arguments import AUTOTUNE
from plait._core.errors import DataLossError, ParseError, StateError
from plait._core.node import INFINITE as INFINITE_CARDINALITY
from plait._core.node import UNKNOWN as UNKNOWN_CARDINALITY
from plait._core.ragged import Ragged
from plait._core.specs import TensorSpec
from plait._dataset import Dataset
from plait._iterator import Iterator
from plait._readers import TFRecordDataset

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "DataLossError",
    "Dataset",
    "Iterator",
    "ParseError",
    "Ragged",
    "StateError",
    "TFRecordDataset",
    "TensorSpec",
]
