"""Elements' values as JSON, and as the features that a page draws."""

from __future__ import annotations

import base64
import json
import math
import mimetypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._cli.records import Example, Record
from plait._core import structure
from plait._core.ragged import Ragged
from plait._core.values import object_array
from plait._inspect.content import as_text, content_of


def plain(value: Any) -> Any:
    """What JSON can hold of a value, with nothing rounded."""
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, Ragged | list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return list(map(plain, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, bytes):
        text = as_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def name_of(path: structure.Path, bare: str) -> str:
    """A leaf's name. An element that is only a leaf is called `bare`."""
    return "/".join(map(str, path)) if path else bare


def medium_of(value: bytes, name: str) -> str:
    """As `Content.medium`, but going by the name's ending for media that has no signature there."""
    content = content_of(value)
    ending = name.rpartition(".")[2].lower()
    kind = mimetypes.types_map.get(f".{ending}", "").partition("/")[0]
    return content.medium or (kind if kind in ("image", "audio", "video") and ending != "svg" else "")


def _encoded(value: Any) -> bytes:
    if not isinstance(value, bytes | str):
        value = found if isinstance(found := plain(value), str) else json.dumps(found, ensure_ascii=False)
    return value if isinstance(value, bytes) else value.encode(errors="backslashreplace")


def _feature(leaf: Any) -> NDArray[Any] | None:
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
        return np.atleast_1d(leaf)
    if isinstance(leaf, np.ndarray) and leaf.ndim == 1 and all(isinstance(item, bytes | str) for item in leaf):
        return object_array(list(map(_encoded, leaf)))
    return None if leaf is None else object_array([_encoded(leaf)])


def as_record(element: Any, number: int, bare: str) -> Record:
    if isinstance(element, bytes):
        return Record("", number, element)
    features = {name_of(path, bare): _feature(leaf) for path, leaf in structure.leaves(element)}
    return Record("", number, b"", Example(features, {}))
