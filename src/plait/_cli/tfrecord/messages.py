"""Records that are not Examples: a guess at what they are, and an outline of their fields."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator

from plait._cli.tfrecord import wire
from plait._cli.tfrecord.records import decode
from plait._inspect.content import BINARY, TEXT, content_of, preview

_MOST_DEPTH = 8


def guess(record: bytes) -> str:
    """What records like this one are, to follow "they look like"."""
    content, fields = content_of(record), wire.fields(record)
    if content not in (BINARY, TEXT):
        return "serialized tensors" if content.kind == "tensor" else f"{content.kind} files"
    if not fields or (content is TEXT and record.isascii() and record.decode().isprintable()):
        return "text" if content is TEXT else "binary data of some other format"
    if any(field.number == 3 and field.data.startswith(b"brain.Event:") for field in fields):
        return "TensorBoard Event messages"
    inner = [decode(field.data) if field.number in (1, 2) else None for field in fields[:8]]
    if all(example and example.features for example in inner):
        return "messages that wrap Examples, such as ExampleListWithContext"
    return "some other protobuf message"


def outline(record: bytes, most_lines: int) -> list[str]:
    """The fields by number, nested where their bytes are themselves a message. The types are guesses."""
    fields = wire.fields(record)
    if not fields or (record.isascii() and record.decode().isprintable()):
        return [preview(record, 100)]
    lines = list(itertools.islice(_lines(fields, 0), most_lines + 1))
    return lines[:most_lines] + ["…"] * (len(lines) > most_lines)


def _lines(fields: list[wire.Field], depth: int) -> Iterator[str]:
    for field in fields:
        start = f"{'  ' * depth}{field.number}"
        if field.wire_type == wire.VARINT:
            yield f"{start}: {field.value - (field.value >> 63 << 64)}"
        elif field.wire_type != wire.DELIMITED:
            single = field.wire_type == wire.FIXED32
            yield f"{start}: {struct.unpack('<f' if single else '<d', field.data)[0]:.{7 if single else 16}g}"
        elif (
            depth < _MOST_DEPTH
            and not field.data.decode(errors="replace").isprintable()
            and (inner := wire.fields(field.data))
        ):
            lines = _lines(inner, depth + 1)
            first = list(itertools.islice(lines, 7))
            flat = " ".join(line.strip() for line in first)
            if len(first) < 7 and len(flat) < 70:
                yield f"{start} {{ {flat} }}"
            else:
                yield from itertools.chain([f"{start} {{"], first, lines, ["  " * depth + "}"])
        else:
            yield f"{start}: {preview(field.data, 70)}"
