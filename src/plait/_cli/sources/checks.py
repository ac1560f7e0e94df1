"""Reading all of a file through its dataset, for ``plait verify``."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import plait
from plait._cli.sources.columns import batch_size
from plait._cli.sources.data import Data, argument_in, cursor_of
from plait._cli.sources.formats import JSON_LINES, TAR
from plait._cli.sources.values import medium_of
from plait._core import faults
from plait._core.chunk import Failure, pieces
from plait._core.errors import DataLossError, ParseError, printable
from plait._core.system.progress import progress
from plait._core.system.threads import thread_count
from plait._formats.table.text import blocks_of, last_line_end, utf8
from plait._formats.tar.members import BLOCK, Damage, is_header, walk
from plait._runtime.threads import Check, each
from plait._storage.data_file import DataFile, is_damage
from plait._storage.inflate import packing_of, unpacked
from plait._storage.urls import shown

_CACHE = "PLAIT_CACHE_DIR"
_LOT = 64


class Verdict(NamedTuple):
    """`sound` is None if the checking could not go on after the last damage."""

    name: str
    sound: int | None = None
    damage: Sequence[str] = ()


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """An index or a copy that was made earlier would hide what has happened to the file since."""
    before = os.environ.get(_CACHE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ[_CACHE] = folder
        try:
            yield
        finally:
            os.environ.pop(_CACHE)
            os.environ.update({} if before is None else {_CACHE: before})


def _line(error: Exception, file: DataFile) -> str:
    text = str(error).removeprefix(printable(file.name)).lstrip(",: ")
    return re.sub(r"^\((offset \d+)\)", r"\1", text)


def _read_through(data: Data, file: DataFile) -> Verdict:
    """Goes on past rows that are lost, and lists each run of them."""
    dataset, noun = data.filled(0), data.format.noun
    lost: list[tuple[int, int, str]] = []
    size, at = 1, 0
    with (
        progress(f"Verifying {file.name}", len(dataset), f"{noun}s") as advance,
        cursor_of(dataset) as cursor,
    ):
        while (chunk := cursor.read(size)) is not None:
            for piece in [chunk] if isinstance(chunk, Failure) else pieces(chunk):
                start, at = at, at + len(piece)
                if not isinstance(piece, Failure):
                    size = batch_size(piece.slice(0, 1).rows())
                elif not is_damage(piece.error):
                    raise piece.error
                else:
                    reason = getattr(piece.error, "reason", "")
                    lost.append((lost.pop()[0] if lost and lost[-1][1:] == (start, reason) else start, at, reason))
            advance(len(chunk))
    lines = [f"{noun}s {a} to {b - 1}: {why}" if b - a > 1 else f"{noun} {a}: {why}" for a, b, why in lost]
    return Verdict(file.name, at - sum(stop - start for start, stop, _ in lost), lines)


def _rest_of_tar(data: Data, file: DataFile, first: Exception) -> Verdict | None:
    """Each damaged header. The samples that are sound are those that ``on_error="skip"`` gives."""
    if (offset := getattr(first, "offset", None)) is None:
        return None
    with contextlib.ExitStack() as stack:
        plain, advance = stack.enter_context(file.open()), stack.enter_context(progress("Listing the damage"))
        packing = "" if is_header(head := plain.read(BLOCK)) else packing_of(head)
        if packing or file.remote:
            stored, plain = plain, stack.enter_context(tempfile.TemporaryFile())
            for piece in unpacked(stored, packing):
                advance(plain.write(piece))

        def peek(at: int, count: int) -> bytes:
            advance(count)
            plain.seek(at)
            return plain.read(count)

        later = [one for one in walk(peek, plain.seek(0, os.SEEK_END)) if isinstance(one, Damage) and one[0] > offset]
    lines = [_line(first, file), *(f"offset {at}: {reason}" for at, reason in later)]
    with warnings.catch_warnings(action="ignore"):
        return Verdict(file.name, len(data.open(on_error="skip")), lines)


def _rest_of_lines(data: Data, file: DataFile, first: Exception) -> Verdict | None:
    """Each line that is no object."""
    lines, sound = [], 0
    with file.open() as opened, progress("Listing the damage", None, "lines") as advance:
        blocks = blocks_of(file.name, utf8(file.name, opened, None, "", lambda _: None), last_line_end)
        for number, text in enumerate((text for block in blocks for text in block.splitlines()), 1):
            advance(1)
            if text.strip(b" \t\x1a"):
                with faults.suppress(ValueError, RecursionError):
                    if isinstance(json.loads(text), dict):
                        sound += 1
                        continue
                lines.append(f"line {number} is not one whole JSON object")
    return Verdict(file.name, sound, lines) if lines and "one JSON document" not in str(first) else None


# For the formats whose readers refuse a whole file at its first damage.
_REST = {TAR.key: _rest_of_tar, JSON_LINES.key: _rest_of_lines}


def check_file(data: Data, file: DataFile) -> Verdict:
    one = Data(data.format, [file.remote.address.url if file.remote else file.name])
    with _empty_cache(), one.explaining():
        try:
            return _read_through(one, file)
        except (DataLossError, ParseError) as error:
            # A row with too many cells may follow a title, but may as well be damaged.
            if argument_in(error) not in (None, "skip_rows"):
                raise
            with faults.suppress(DataLossError, ValueError):
                if (rest := _REST.get(data.format.key)) and (verdict := rest(one, file, error)):
                    return verdict
            return Verdict(file.name, None, [_line(error, file), "The checking stopped there."])


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "image": plait.image.decode,
    "audio": plait.audio.load,
    "video": lambda data: plait.video.load(data, (1, 1), channels=1),
}


def check_media(data: Data) -> Iterator[Verdict]:
    """Decodes each file."""
    dataset, root = data.dataset, shown(data.names[0]).rstrip("/")

    def check(position: int, _: Check) -> Verdict:
        try:
            element = dataset[position]
        except OSError as error:
            faults.pass_on_interrupt(error)
            if faults.fault_of(error) is not faults.Fault.ELEMENT:
                raise
            return Verdict(str(error.filename or root), None, [error.strerror or str(error)])
        name = f"{root}/{element['path']}"
        try:
            _DECODERS.get(medium_of(element["data"], name), plait.image.decode)(element["data"])
        except (ValueError, UserWarning) as error:
            return Verdict(name, None, [str(error)])
        return Verdict(name, 1)

    with progress("Verifying", len(dataset), "files") as advance:
        for start in range(0, len(dataset), _LOT):
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "A video has a damaged frame")
                verdicts = each(check, range(start, min(start + _LOT, len(dataset))), thread_count())
            yield from verdicts
            advance(len(verdicts))
