"""Telling compression from content, and inflating."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO

from plait._core import faults
from plait._core.errors import DataLossError, printable
from plait._core.system.extras import require
from plait._storage.data_file import DataFile, rewound

WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}

_PACKINGS = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
}
_INPUT_BYTES = 1 << 17
_OUTPUT_BYTES = 1 << 20


class BrokenStreamError(Exception):
    """A compressed stream is damaged or cut. Whoever knows the record turns it into a `DataLossError`."""


class CutStreamError(BrokenStreamError):
    """It ends too soon. Unlike other damage, that spoils nothing that has come out."""

    def __init__(self, compression: str) -> None:
        super().__init__(f"the {compression} stream is cut short")


def wrong_compression(source: DataFile, found: str) -> DataLossError:
    """The error for a file whose compression is not the one that the user named."""
    reason = f"compression_type is {source.compression!r}, but the file is {found or 'not compressed'}."
    return faults.outside(DataLossError(f"{reason} Omit it to have it detected.", source.name, 0, 0))


def as_compression(name: Any) -> str | None:
    """``"GZIP"``, ``"ZLIB"``, ``""`` for none, or None to detect it."""
    if name is None:
        return None
    text = name.decode() if isinstance(name, bytes) else name
    if not isinstance(text, str) or text.upper() not in ("", "NONE", "AUTO", *WINDOW_BITS):
        raise ValueError(f'The compression must be "GZIP", "ZLIB", "" for none, or None, not {name!r}.')
    return {"NONE": "", "AUTO": None}.get(text.upper(), text.upper())


def by_magic(head: bytes) -> str:
    """The compression that these first bytes suggest."""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    # RFC 1950: deflate with a window of at most 32 KiB, no preset dictionary, and a multiple of 31.
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 32 and int.from_bytes(head[:2]) % 31 == 0
    return "ZLIB" if is_zlib else ""


def encoded_as(source: DataFile, head: bytes) -> str:
    """The compression that an object's Content-Encoding calls for. Read as they are, its bytes could pass for data."""
    if not (source.remote and head):
        return ""
    encoding, found = source.remote.address.encoding(source.remote.info)[0], by_magic(head)
    if (encoding, found) in (("gzip", "GZIP"), ("deflate", "ZLIB")):
        return found
    # Objects are sometimes labelled as gzip and stored plain.
    if encoding in ("", "gzip"):
        return ""
    reason = f"{printable(source.name)} has the Content-Encoding {encoding}, but plait inflates only GZIP and ZLIB."
    raise faults.outside(OSError(reason))


def _fastest() -> Any:
    """ISA-L, which inflates about twice as fast as zlib, on the machines that it is built for."""
    try:
        return importlib.import_module("isal.isal_zlib")
    except ImportError:
        return zlib


def _members(library: Any, compression: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The output of any number of members joined, empty ones included."""
    member = None
    for data in pieces:
        while True:
            member = member or library.decompressobj(WINDOW_BITS[compression])
            out = member.decompress(data, _OUTPUT_BYTES)
            if out:
                yield out
            data = member.unused_data if member.eof else member.unconsumed_tail
            if member.eof:
                member = None
            if not data and (member is None or len(out) < _OUTPUT_BYTES):
                break
    if member is not None:
        raise CutStreamError(compression)


def inflate(
    open_file: Callable[[], contextlib.AbstractContextManager[BinaryIO]], compression: str
) -> Generator[bytes, None, None]:
    """The inflated bytes in pieces. Everything before any damage comes out before the `BrokenStreamError`."""
    library, read, written = _fastest(), 0, 0

    def pieces(file: BinaryIO, careful_from: float) -> Iterator[bytes]:
        nonlocal read
        read = 0
        while data := file.read(_INPUT_BYTES):
            read += len(data)
            yield from [data] if read <= careful_from else (data[at : at + 1] for at in range(len(data)))

    with faults.suppress(library.error, BrokenStreamError), open_file() as file:
        for out in _members(library, compression, pieces(file, float("inf"))):
            written += len(out)
            yield out
        return
    # A call that fails withholds its output, so the last stretch is gone over again a byte at a time.
    try:
        with open_file() as file:
            for out in _members(zlib, compression, pieces(file, read - 2 * _INPUT_BYTES)):
                if written < len(out):
                    yield out[max(written, 0) :]
                written -= len(out)
    except zlib.error as error:
        raise BrokenStreamError(f"the {compression} stream is damaged ({str(error).rpartition(': ')[2]})") from None


def packing_of(head: bytes) -> str:
    """How a whole file that starts so is compressed: "gzip", "bz2", "lzma", "zstd" or not at all."""
    return next((name for name, magic in _PACKINGS.items() if re.match(magic, head, re.S)), "")


def unpacked(file: BinaryIO, packing: str) -> Generator[bytes, None, None]:
    """An open file's contents from its start, in pieces. Damage is a `BrokenStreamError`."""
    file.seek(0)
    if packing == "gzip":
        yield from inflate(lambda: rewound(file), "GZIP")
        return
    pieces = iter(lambda: file.read(_OUTPUT_BYTES), b"")
    if not packing:
        yield from pieces
        return
    make, member = _unpacker(packing), None
    for data in pieces:
        while data or (member and not member.needs_input):
            member = member or make()
            try:
                out = member.decompress(data, _OUTPUT_BYTES)
            except Exception as error:
                faults.pass_on_interrupt(error)
                raise BrokenStreamError(f"the {packing} stream is damaged ({error})") from None
            data, member = (member.unused_data, None) if member.eof else (b"", member)
            yield out
    if member is not None:
        raise CutStreamError(packing)


def _unpacker(packing: str) -> Any:
    if packing != "zstd":
        return getattr(importlib.import_module(packing), f"{packing.upper()}Decompressor")
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return require(module, "Reading Zstandard files", "backports.zstd").ZstdDecompressor
