"""Where the ids and documents of one file are: in NumPy's format, in Megatron's pair of files, or raw."""

from __future__ import annotations

import io
import math
import struct
import tokenize
import warnings
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from plait._core.errors import DataLossError, printable
from plait._storage import array_file, index_file
from plait._storage.array_file import Stored
from plait._storage.data_file import DataFile
from plait._storage.index_file import Offsets
from plait._storage.inflate import packing_of
from plait._storage.opening import Opener
from plait._storage.sniff import looks_like

NPY, MEGATRON = b"\x93NUMPY", b"MMIDIDX\0\0"
HEAD_BYTES = 1 << 14
# The magic, the version, the dtype's number, and the lengths of the lists of sequences and of documents.
_IDX = struct.Struct("<9sQBQQ")
_IDX_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_LOT = 1 << 20


class Ids(NamedTuple):
    """A file's ids lie from `start` to `end`, its last byte."""

    dtype: np.dtype[Any]
    start: int
    end: int

    @property
    def width(self) -> int:
        """The size of one, which is negative if they are signed."""
        return self.dtype.itemsize * (-1 if self.dtype.kind == "i" else 1)


def require_integers(dtype: Any, what: str) -> None:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iu" or dtype.byteorder == ">":
        raise ValueError(f"Token ids must be little-endian integers, but {what} is {dtype}.")


def _npy(name: str, head: bytes, size: int) -> Ids:
    file, formats = io.BytesIO(head), np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            read = (
                formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
            )
            shape, by_columns, dtype = read(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError):
        raise DataLossError("the .npy header is damaged or cut short", name) from None
    require_integers(dtype, f"the dtype of {printable(name)}")
    if by_columns and sum(axis > 1 for axis in shape) > 1:
        raise ValueError(f"{printable(name)} is stored by columns. Save np.ascontiguousarray of it.")
    if min(shape, default=0) < 0 or (stated := file.tell() + math.prod(shape) * dtype.itemsize) != size:
        raise DataLossError(f"the file has {size:,} bytes, which is not what its header calls for", name)
    return Ids(dtype, file.tell(), stated)


def ids_in(name: str, head: bytes, size: int, dtype: np.dtype[Any] | None, indexed: np.dtype[Any] | None) -> Ids:
    """From a file's first bytes, the dtype that the user stated, and the one in its ``.idx``."""
    own = indexed is None and (
        head.startswith(NPY) or (name.endswith(".npy") and (dtype is None or NPY.startswith(head)))
    )
    ids = _npy(name, head, size) if own else None
    found = indexed if ids is None else ids.dtype
    if dtype is not None and found is not None and dtype != found:
        raise ValueError(f"dtype is {dtype}, but {printable(name)} says that it holds {found}. Omit dtype.")
    if ids is not None:
        return ids
    if indexed is None and (
        head.startswith((MEGATRON, b"version https://git-lfs")) or (packing_of(head) and not name.endswith(".bin"))
    ):
        raise ValueError(
            f"{printable(name)} does not hold plain token ids. It looks like {looks_like(head) or 'an .idx file'}."
        )
    if (found := dtype if found is None else found) is None:
        raise ValueError(
            f"{printable(name)} has no header and no .idx file, so the width of its ids is not known. State it, as in "
            "dtype=np.uint16."
        )
    if size % found.itemsize:
        raise DataLossError(f"the file has {size:,} bytes, which is no whole number of {found} ids", name)
    return Ids(found, 0, size)


def megatron(name: str, file: BinaryIO, size: int, advance: Callable[[int], None]) -> tuple[np.dtype[Any], Offsets]:
    """An ``.idx`` file's dtype, and where its documents start in the data, with the end of the last."""

    def numbers(start: int, count: int, dtype: str) -> Iterator[Any]:
        for first in range(0, count, _LOT):
            file.seek(at := start + first * np.dtype(dtype).itemsize)
            advance(at)
            yield np.frombuffer(file.read(min(_LOT, count - first) * np.dtype(dtype).itemsize), dtype)

    file.seek(0)
    if len(head := file.read(_IDX.size)) < _IDX.size or not head.startswith(MEGATRON):
        raise DataLossError("this is not one of Megatron's .idx files, or it is cut short", name)
    _, version, code, sequences, documents = _IDX.unpack(head)
    if version != 1 or code not in _IDX_DTYPES:
        raise ValueError(
            f"{printable(name)} has version {version} and dtype {code}. plait reads version 1, of integers."
        )
    # A multimodal file has a byte more for each sequence.
    if size - (_IDX.size + 12 * sequences + 8 * documents) not in (0, sequences):
        raise DataLossError(f"the file has {size:,} bytes, which is not what its header calls for", name)
    dtype, bounds = np.dtype(_IDX_DTYPES[code]), np.zeros(sequences + 1, np.int64)
    for first, lengths in zip(range(0, sequences, _LOT), numbers(_IDX.size, sequences, "<i4"), strict=True):
        if lengths.min() < 0:
            raise DataLossError("a sequence has a negative length", name)
        bounds[first + 1 :][:_LOT] = bounds[first] + np.cumsum(lengths, dtype=np.int64) * dtype.itemsize
    for first, starts in zip(
        range(0, sequences, _LOT), numbers(_IDX.size + 4 * sequences, sequences, "<i8"), strict=True
    ):
        for wrong in np.flatnonzero(starts != bounds[first:][: len(starts)])[:1]:
            reason = (
                f"sequence {first + wrong} points to byte {starts[wrong]:,}, which is not where the one before it ends"
            )
            raise DataLossError(reason, name)
    firsts = np.concatenate([np.zeros(0, np.int64), *numbers(_IDX.size + 12 * sequences, documents, "<i8")])
    if not documents or firsts[0] or firsts[-1] != sequences or firsts.min() < 0 or (np.diff(firsts) < 0).any():
        raise DataLossError("the documents do not cover the sequences in order", name)
    return dtype, bounds[firsts].view(np.uint64)


class _Bounds(Opener[Stored]):
    def cached(self) -> Stored | None:
        return array_file.load(self.index_path)


class IdxOpener(_Bounds):
    """Gives the dtype and the data's size."""

    settings: bool  # whether it gives the bounds of the documents too

    def build(self, file: BinaryIO) -> Stored:
        dtype, bounds = megatron(self.source.name, file, self.source.size, self.advance)
        return array_file.store(self.index_path, Stored([dtype.str, int(bounds[-1])], [bounds] * self.settings))


class EosOpener(_Bounds):
    """Gives the bounds of the documents."""

    settings: int  # the id that ends one
    context: dict[DataFile, Ids]

    def identity(self) -> Any:
        return super().identity(), self.context[self.source].dtype.str

    def build(self, file: BinaryIO) -> Stored:
        (dtype, start, end), eos = self.context[self.source], self.settings

        def ends() -> Iterator[Offsets]:
            yield np.array([last := file.seek(start)], np.uint64)
            for at in range(start, end, 8 * _LOT):
                self.advance(at)
                found = at + (np.flatnonzero(np.frombuffer(file.read(8 * _LOT), dtype) == eos) + 1) * dtype.itemsize
                last = found[-1] if len(found) else last
                yield found.view(np.uint64)
            yield np.array([end] * int(last < end), np.uint64)

        return array_file.store(self.index_path, Stored(None, [index_file.join(ends())]))


def head_of(source: DataFile, check: Callable[[], None]) -> bytes:
    if source.remote:
        return source.remote.address.read(source.remote.info, 0, min(HEAD_BYTES, source.size), check)
    with source.open() as file:
        return file.read(HEAD_BYTES)
