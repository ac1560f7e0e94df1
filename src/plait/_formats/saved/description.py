"""The JSON file that describes a saved dataset. Nothing in it is trusted."""

from __future__ import annotations

import collections
import functools
import json
import math
import re
import sys
import zlib
from typing import Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.errors import DataLossError, printable
from plait._core.specs import Shape
from plait._core.system.extras import require
from plait._formats.saved.leaves import MAX_RANK, MAX_VALUES, PYTHON_DTYPES, Leaf

NAME = "plait-dataset.json"
FORMAT = "plait.dataset"
VERSION = 1
MAX_BYTES = 16 << 20
MAX_DEPTH = 32
# Of the shard numbers in the file of the order.
ORDER_DTYPE = np.dtype("<u2")
# Every file of a save starts with that save's own random token.
FILE_NAME = re.compile(r"([0-9a-f]{12})-(?:[0-9]{5,}\.tfrecord|order)(?:\.gz|\.zz)?")


class Shard(NamedTuple):
    name: str
    records: int
    size: int


class Description(NamedTuple):
    """What a folder holds.

    Args:
        leaves: The structure of `Leaf`s; None if there are no elements and nothing told what they would be.
        order: The file of each element's shard number, if the shards one after another are not the order.
        fingerprints: For a cache, what the pipeline that filled it looked like.
        seeds: For a cache, the seeds that were drawn for that pipeline.
    """

    leaves: Any
    shards: tuple[Shard, ...]
    order: Shard | None = None
    fingerprints: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def files(self) -> tuple[Shard, ...]:
        return self.shards if self.order is None else (*self.shards, self.order)


def _checksum(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def sealed(body: dict[str, Any]) -> bytes:
    """The file for a description's fields, with their checksum."""
    return json.dumps({**body, "checksum": _checksum(body)}, indent=1).encode() + b"\n"


# Writing


def _dump_key(key: Any) -> Any:
    if isinstance(key, np.generic):
        key = key.item()
    if type(key) is tuple:
        return [_dump_key(part) for part in key]
    if type(key) is bytes:
        return {"bytes": key.hex()}
    if key is None or type(key) in (str, int, bool) or (type(key) is float and math.isfinite(key)):
        return key
    raise TypeError(f"A dict's key must be text, bytes, a number or a tuple of those to be stored, not {key!r}.")


def _dump_dtype(dtype: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        return dtype and dtype.__name__
    if dtype.type.__module__.startswith("ml_dtypes"):
        return {"ml_dtypes": dtype.name}
    return np.lib.format.dtype_to_descr(dtype)


def dump_structure(tree: Any, depth: int = 0) -> Any:
    """A structure of `Leaf`s as JSON's values."""
    layout = structure.layout_of(tree)
    if layout is None:
        flags = {name: getattr(tree, name) for name in ("ragged", "variable", "python") if getattr(tree, name)}
        dtype = _dump_dtype(tree.dtype)
        return {"feature": tree.key, "dtype": dtype, "shape": tree.shape, "declared": tree.declared, **flags}
    if depth >= MAX_DEPTH:
        raise ValueError(f"Elements nested more than {MAX_DEPTH} deep cannot be stored.")
    parts = [dump_structure(part, depth + 1) for part in layout.values(tree)]
    if layout.kind is dict:
        return {"dict": parts, "keys": [_dump_key(key) for key in layout.keys]}
    if layout.kind is tuple:
        return {"tuple": parts}
    return {"tuple": parts, "name": layout.kind.__name__, "module": layout.kind.__module__, "fields": layout.keys}


def dump_description(description: Description) -> bytes:
    body: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "element": None if description.leaves is None else dump_structure(description.leaves),
        "shards": [shard._asdict() for shard in description.shards],
        "order": description.order and description.order._asdict(),
    }
    if description.fingerprints:
        body["cache"] = {"fingerprints": description.fingerprints, "seeds": list(map(str, description.seeds))}
    data = sealed(body)
    if len(data) > MAX_BYTES:
        raise ValueError("The elements have too many leaves: their description would pass the limit of 16 MiB.")
    return data


# Reading


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"it has a {type(value).__name__} in place of a {kind.__name__}")
    return value


def _number(value: Any, most: int) -> int:
    if not 0 <= _typed(value, int) <= most:
        raise ValueError(f"a number in it is not between 0 and {most}")
    return int(value)


def _read_key(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_read_key, key))
    return bytes.fromhex(key["bytes"]) if isinstance(key, dict) else key


def _read_shape(shape: Any) -> Shape | None:
    if shape is None:
        return None
    if len(_typed(shape, list)) > 2 * MAX_RANK:
        raise ValueError("a shape has too many axes")
    return tuple(None if axis is None else _number(axis, MAX_VALUES) for axis in shape)


def _read_descr(descr: Any) -> Any:
    """NumPy's description of a dtype, with the tuples that JSON made lists."""
    if isinstance(descr, str):
        # Only what NumPy writes: its parser takes much else, some of it with warnings.
        if not re.fullmatch(r"[<>|][biufcmMSUV][0-9]{1,9}(\[[0-9]*[a-zA-Z]+\])?", descr):
            raise ValueError("a dtype is not one that can be stored")
        return descr
    return [(_typed(name, str), _read_descr(inner), *map(tuple, shape)) for name, inner, *shape in _typed(descr, list)]


def _read_dtype(stored: Any) -> Any:
    if stored in (None, "bytes", "str"):
        return stored and {"bytes": bytes, "str": str}[stored]
    if isinstance(stored, dict):
        scalar = vars(require("ml_dtypes", "Loading this dtype", "ml_dtypes"))[stored["ml_dtypes"]]
        if not (isinstance(scalar, type) and issubclass(scalar, np.generic)):
            raise ValueError("a dtype is unknown")
        return np.dtype(scalar)
    dtype = np.lib.format.descr_to_dtype(_read_descr(stored))
    if dtype.kind in "SU" or not 0 < dtype.itemsize <= MAX_VALUES:
        raise ValueError("a dtype is not one that can be stored")
    return dtype


def _read_leaf(stored: dict[str, Any]) -> Leaf:
    leaf = Leaf(
        _typed(stored["feature"], str),
        _read_dtype(stored["dtype"]),
        _read_shape(stored["shape"]),
        _number(stored.get("ragged", 0), MAX_RANK),
        _typed(stored.get("variable", False), bool),
        _typed(stored.get("python", False), bool),
        _read_shape(stored["declared"]),
    )
    shape = leaf.shape or ()
    if len(shape) > MAX_RANK or max(math.prod(axis or 1 for axis in shape), leaf.least_bytes) > MAX_VALUES:
        raise ValueError("a leaf is larger than any record")
    if (
        ((leaf.variable or leaf.ragged) and shape[:1] != (None,))
        or (leaf.variable and None in shape[1:])
        or (leaf.python and (leaf.shape != () or str(leaf.dtype) not in map(str, PYTHON_DTYPES.values())))
        or re.search("[:\ud800-\udfff]", leaf.key)
    ):
        raise ValueError("a leaf contradicts itself")
    return leaf


@functools.lru_cache(maxsize=256)
def _made_class(name: str, fields: tuple[str, ...]) -> type:
    # The module's name is written back into the description, which a cache's fingerprint covers.
    return collections.namedtuple(name, fields, rename=True, module="plait.io._description")


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> type:
    """The program's own class, if it has defined it and building one runs no code of its own; or else a like one."""
    found = None
    for base in tuple.__subclasses__() if module in sys.modules else ():
        if vars(base).get("_fields") == fields and hasattr(base, "_make"):
            for kind in (base, *base.__subclasses__()):
                plain = kind.__new__ is base.__new__ and kind.__init__ is base.__init__
                found = kind if plain and (kind.__module__, kind.__name__) == (module, name) else found
    return found or _made_class(name, fields)


def read_structure(stored: Any, depth: int = 0) -> Any:
    if "feature" in _typed(stored, dict):
        return _read_leaf(stored)
    if depth >= MAX_DEPTH:
        raise ValueError("the elements are nested too deeply")
    parts = [read_structure(part, depth + 1) for part in _typed(stored.get("dict", stored.get("tuple")), list)]
    if "dict" in stored:
        return dict(zip(map(_read_key, _typed(stored["keys"], list)), parts, strict=True))
    if "name" not in stored:
        return tuple(parts)
    fields = tuple(_typed(field, str) for field in _typed(stored["fields"], list))
    if len(fields) != len(parts):
        raise ValueError("a named tuple has the wrong number of fields")
    return _named_tuple(_typed(stored["module"], str), _typed(stored["name"], str), fields)(*parts)


def _read_shard(stored: Any) -> Shard:
    if not FILE_NAME.fullmatch(_typed(stored["name"], str)):
        raise ValueError("it names a file that is not a shard in its own folder")
    # Deflate shrinks nothing more than about a thousandfold, and a record has 16 bytes of framing.
    size = _number(stored["size"], 2**50)
    return Shard(stored["name"], _number(stored["records"], 80 * size), size)


def _read_body(body: dict[str, Any]) -> Description:
    if body.pop("checksum") != _checksum(body) or body["version"] != VERSION:
        raise ValueError("its checksum is wrong")
    cache = body.get("cache", {"fingerprints": [], "seeds": []})
    description = Description(
        None if body["element"] is None else read_structure(body["element"]),
        tuple(map(_read_shard, _typed(body["shards"], list))),
        None if body["order"] is None else _read_shard(body["order"]),
        tuple(_typed(fingerprint, str) for fingerprint in cache["fingerprints"]),
        tuple(_number(int(_typed(seed, str)), 2**64 - 1) for seed in cache["seeds"]),
    )
    _number(description.length, 0 if description.leaves is None else 2**63 - 1)
    keys = [] if description.leaves is None else [leaf.key for _, leaf in structure.leaves(description.leaves)]
    if any(len(set(names)) < len(names) for names in (keys, [file.name for file in description.files])):
        raise ValueError("it names a feature or a file twice")
    return description


def read_description(data: bytes, where: str) -> Description:
    """Raises DataLossError if it is damaged, and ValueError if it is of another or a newer format."""
    try:
        if len(data) > MAX_BYTES:
            raise ValueError("it is larger than 16 MiB")
        body = _typed(json.loads(data), dict)
        ours, version = body.get("format") == FORMAT, body.get("version")
        newer = type(version) is int and version > VERSION
        if ours and not newer:
            return _read_body(body)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError, SyntaxError) as error:
        reason = printable(f"it lacks {error}" if isinstance(error, KeyError) else str(error))[:200]
        raise DataLossError(f"the description is damaged: {reason}. Save the dataset again.", where) from None
    if not ours:
        raise ValueError(f"{where} is not the description of a dataset that plait saved.")
    raise ValueError(
        f"{where} is in a newer format, version {version}; this plait reads up to {VERSION}. Upgrade plait."
    )
