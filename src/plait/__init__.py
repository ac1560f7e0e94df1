"""Feeds training loops from several datasets at once."""

import importlib as _importlib
import typing as _typing

from plait import io as io
from plait._core.arguments import AUTOTUNE
from plait._core.errors import DataLossError, ParseError, StateError
from plait._core.node import INFINITE as INFINITE_CARDINALITY
from plait._core.node import UNKNOWN as UNKNOWN_CARDINALITY
from plait._core.ragged import Ragged
from plait._core.specs import TensorSpec
from plait._dataset import Dataset
from plait._iterator import Iterator
from plait._readers import (
    ArrayRecordDataset,
    CSVDataset,
    FixedLengthRecordDataset,
    FolderDataset,
    JSONLinesDataset,
    ParquetDataset,
    TarDataset,
    TextLineDataset,
    TFDSDataset,
    TFRecordDataset,
    TokenDataset,
)

if _typing.TYPE_CHECKING:
    from plait import audio as audio
    from plait import image as image
    from plait import testing as testing
    from plait import video as video
    from plait._adapters.jax import to_jax
    from plait._adapters.keras import to_keras
    from plait._adapters.ray import on_ray
    from plait._adapters.tensorflow import to_tensorflow
    from plait._adapters.torch import to_torch
    from plait._inspect.profile import profile
    from plait._inspect.show import show
else:
    # These are imported at first use, which keeps the way to the first batch short.
    _HOMES = {
        "on_ray": "_adapters.ray",
        "to_jax": "_adapters.jax",
        "to_keras": "_adapters.keras",
        "to_tensorflow": "_adapters.tensorflow",
        "to_torch": "_adapters.torch",
        "profile": "_inspect.profile",
        "show": "_inspect.show",
    }
    _MODULES = ("audio", "image", "testing", "video")

    def __getattr__(name):
        if name in _HOMES:
            return getattr(_importlib.import_module(f"plait.{_HOMES[name]}"), name)
        if name in _MODULES:
            return _importlib.import_module(f"plait.{name}")
        raise AttributeError(f"module 'plait' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *_HOMES, *_MODULES})


__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "ArrayRecordDataset",
    "CSVDataset",
    "DataLossError",
    "Dataset",
    "FixedLengthRecordDataset",
    "FolderDataset",
    "Iterator",
    "JSONLinesDataset",
    "ParquetDataset",
    "ParseError",
    "Ragged",
    "StateError",
    "TFDSDataset",
    "TFRecordDataset",
    "TarDataset",
    "TensorSpec",
    "TextLineDataset",
    "TokenDataset",
    "on_ray",
    "profile",
    "show",
    "to_jax",
    "to_keras",
    "to_tensorflow",
    "to_torch",
]
