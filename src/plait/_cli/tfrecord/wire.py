"""The fields of a protobuf message whose definition is not known."""

from __future__ import annotations

from typing import NamedTuple

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int  # of a varint
    data: bytes  # of any other


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a varint does not end")


def fields(data: bytes, most: int = 1000) -> list[Field] | None:
    """The first top-level fields, or None if the bytes are not a message."""
    found: list[Field] = []
    at = 0
    try:
        while at < len(data) and len(found) < most:
            tag, at = _varint(data, at)
            number, wire_type = tag >> 3, tag & 7
            value, at = _varint(data, at) if wire_type in (VARINT, DELIMITED) else (0, at)
            size = {VARINT: 0, FIXED64: 8, DELIMITED: value, FIXED32: 4}[wire_type]
            if not 0 < number < 2**29 or at + size > len(data):
                return None
            found.append(Field(number, wire_type, value, data[at : at + size]))
            at += size
    except (ValueError, KeyError):
        return None
    return found
