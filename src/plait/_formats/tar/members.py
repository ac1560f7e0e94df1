"""Walking the headers of a tar file: USTAR, GNU and PAX. No length is trusted, and no member's data is read."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

# The bytes at an offset, or fewer at the end of the file.
Peek = Callable[[int, int], bytes]

BLOCK = 512
MOST_EXTENSION_BYTES = 1 << 20  # of one long name, or one set of PAX records
_ZEROS = bytes(BLOCK)
_FILES, _WITHOUT_DATA, _LINK = b"017\0", b"123456", ord("1")
# Kinds of header that describe the entry after them: PAX records, and GNU's long name and long link.
_EXTENSIONS = b"xXLK"
_OCTAL = re.compile(rb" *([0-7]*)[ \0]*")
_RECORD = re.compile(rb"(\d{1,7}) ([^=]*)=")


class Member(NamedTuple):
    name: bytes
    start: int  # of its data
    size: int
    linked: bool = False  # it is a hard link, which has no data of its own


class Damage(NamedTuple):
    offset: int
    reason: str


class _BadHeaderError(Exception):
    pass


class _CutError(_BadHeaderError):
    """The file ends, so there is no later header to go on from."""


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if (match := _OCTAL.fullmatch(field)) is None:
        raise _BadHeaderError("a header holds a size that is not a number")
    return int(match[1] or b"0", 8)


def is_header(block: bytes) -> bool:
    """Whether its checksum is right."""
    if len(block) < BLOCK or not ((match := _OCTAL.fullmatch(block[148:156])) and match[1]):
        return False
    stated, summed = int(match[1], 8), block[:148] + block[156:BLOCK]
    # Adler's low half is one more than the sum, modulo a prime. Some old writers added signed bytes.
    if (stated - 255) % 65521 == zlib.adler32(summed) & 0xFFFF:
        return True
    return stated == 256 + sum(byte - 256 * (byte > 127) for byte in summed)


def _records(data: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    while data[at : at + 1].strip(b"\0"):
        match = _RECORD.match(data, at)
        end = at + int(match[1]) if match else 0
        if match is None or end <= match.end() or data[end - 1 : end] != b"\n":
            raise _BadHeaderError("an extended header is damaged")
        found[match[2]], at = data[match.end() : end - 1], end
    return found


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    return header[345:500].partition(b"\0")[0] + b"/" + name if header[345] and header[257:263] == b"ustar\0" else name


def _entry(peek: Peek, size: int, at: int, header: bytes) -> tuple[Member | None, int]:
    """The entry that starts with this header, if it is a file or a hard link, and the offset after it."""
    extended: dict[bytes, bytes] = {}
    while True:
        if len(header) < BLOCK:
            raise _CutError("the file ends inside a header")
        if not is_header(header):
            raise _BadHeaderError("a header's checksum is wrong")
        kind, length, start = header[156], _number(header[124:136]), at + BLOCK
        if kind not in _EXTENSIONS and (stated := extended.get(b"size")):
            if not re.fullmatch(rb"\d{1,19}", stated):
                raise _BadHeaderError("an extended header is damaged")
            length = int(stated)
        length *= kind not in _WITHOUT_DATA
        if (at := start + length + -length % BLOCK) > size:
            raise _CutError("the file ends inside a member")
        if kind not in _EXTENSIONS:
            break
        if length > MOST_EXTENSION_BYTES:
            raise _BadHeaderError(f"an extended header has {length:,} bytes, more than the limit of 2**20")
        if kind != ord("K"):
            data = peek(start, length)
            extended |= {b"path": data.partition(b"\0")[0]} if kind == ord("L") else _records(data)
            # Only what is used is kept, with all of GNU.sparse.* as one key, so a run of headers takes no memory.
            extended = {
                key[:10]: value for key, value in extended.items() if key.startswith((b"path", b"size", b"GNU.sparse"))
            }
        header = peek(at, BLOCK)
    if kind in b"SM" or b"GNU.sparse" in extended:
        raise _BadHeaderError("a member is sparse or lies in several volumes, which plait cannot read")
    name = extended.get(b"path") or _name(header)
    return Member(name, start, length, kind == _LINK) if kind in _FILES and not name.endswith(b"/") else None, at


def walk(peek: Peek, size: int) -> Iterator[Member | Damage]:
    """The files in order. After damage it goes on from the next sound header. Archives may be joined end to end."""
    at = zeros = 0
    while at < size:
        if (header := peek(at, BLOCK)) == _ZEROS or (zeros > 1 and not header.strip(b"\0")):
            at, zeros = at + BLOCK, zeros + 1
            continue
        if zeros == 1 and len(header) == BLOCK:
            yield Damage(at - BLOCK, "a header is all zeros")
        try:
            member, at = _entry(peek, size, at, header)
        except _BadHeaderError as error:
            yield Damage(at, str(error))
            if isinstance(error, _CutError):
                return
            at += BLOCK
            while at < size and not is_header(peek(at, BLOCK)):
                at += BLOCK
            if at >= size:
                return
        else:
            if member is not None:
                yield member
        zeros = 0
    if zeros < 2:
        yield Damage(size, "the file ends without the two empty blocks that close an archive, so it is cut short")
