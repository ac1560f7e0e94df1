"""Parsers for strings that are in no Example. They are the features' own, so the same bytes give the same array."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core.chunk import Array, Chunk
from plait._core.errors import ParseError
from plait._core.specs import TensorSpec, as_dtype
from plait._core.values import OBJECT
from plait._formats.example.features import LabelsFeature, RawFeature
from plait._formats.example.fields import Column, Field, Form, Kind, string_column
from plait._formats.example.parser import Parser


class _Text(NamedTuple):
    """A string that spells an `int`, a `float` or a `str`."""

    kind: type

    def _field(self, name: str) -> Field:
        if self.kind is not str:
            form, dtype = Form.INTEGER if self.kind is int else Form.REAL, as_dtype(self.kind)
            return Field((Column(name, name, form, Kind.BYTES, dtype),), TensorSpec((), dtype))

        def finish(strings: NDArray[Any]) -> Chunk:
            try:
                return Array(np.fromiter(map(bytes.decode, strings), OBJECT, len(strings)))
            except UnicodeDecodeError as error:
                row = strings.tolist().index(error.object)
                raise ParseError(f"is not UTF-8: {error.reason} at byte {error.start}.", None, row, name) from None

        return Field((string_column(name),), TensorSpec((), str), finish)


def bare_parser(name: str, decoder: Any) -> Parser | None:
    """The parser of one decoder, or None if that is a function of the user's."""
    if any(decoder is kind for kind in (int, float, str)):
        decoder = _Text(decoder)
    is_feature = isinstance(decoder, RawFeature | LabelsFeature) or hasattr(decoder, "_field")
    if is_feature and not isinstance(decoder, type):
        return Parser({name: decoder}, bare=True)
    if isinstance(decoder, type) and decoder.__name__.endswith("Feature"):
        raise TypeError(f"{decoder.__name__} is a class. Pass an instance of it: {decoder.__name__}(...).")
    if not callable(decoder):
        raise TypeError(
            "A decoder must be a media feature, RawFeature, TensorFeature, LabelsFeature, int, float, str or a "
            f"function of bytes, not {decoder!r}. For the features of an Example, use parse."
        )
    return None
