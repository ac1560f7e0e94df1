"""Elements' values as JSON, and as the features that a page draws."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._cli.tfrecord.records import Example, Record
from plait._core import faults, structure
from plait._core.ragged import Ragged
from plait._core.values import object_array
from plait._formats.folder import MEDIA_ENDINGS
from plait._inspect.content import as_text, content_of
from plait._media.ffmpeg import container_of, streams_of
from plait._media.source import Broken

_MEDIA = {ending: medium for medium, endings in MEDIA_ENDINGS.items() for ending in endings.split()}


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


def names_of(paths: Sequence[structure.Path], bare: str) -> list[str]:
    """A name of its own for each leaf. An element that is only a leaf is called `bare`."""
    names = ["/".join(map(str, path)) if path else bare for path in paths]
    return names if len(set(names)) == len(names) else [repr(structure.key_of(path)) for path in paths]


def medium_of(value: bytes, name: str) -> str:
    """As `Content.medium`, but going by the name's ending for media that has no signature there."""
    medium = content_of(value).medium or _MEDIA.get(name.rpartition(".")[2].lower(), "")
    # MP4, WebM and Ogg may hold either.
    for kind in ("video", "audio") if medium in ("video", "audio") else ():
        with faults.suppress(Broken, ImportError), container_of(io.BytesIO(value), kind) as container:
            streams_of(container, kind)
            return kind
    return medium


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
    leaves = dict(structure.leaves(element))
    features = dict(zip(names_of(list(leaves), bare), map(_feature, leaves.values()), strict=True))
    return Record("", number, b"", Example(features, {}))
