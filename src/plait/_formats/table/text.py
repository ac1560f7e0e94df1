"""What CSV and JSON Lines share: a file's text as UTF-8 in blocks of whole rows, and surveys that are kept."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from plait._core.errors import DataLossError, ParseError
from plait._formats.text import MARKS, MOST_LINE_BYTES
from plait._storage import array_file
from plait._storage.array_file import Stored
from plait._storage.inflate import BrokenStreamError, packing_of, unpacked
from plait._storage.opening import Opener
from plait._storage.sniff import looks_like, opening_text

_BLOCK_BYTES, _HEAD_BYTES = 4 << 20, 512


def as_encoding(encoding: Any) -> str | None:
    try:
        b"a".decode(encoding or "ascii", "ignore")
    except (LookupError, TypeError):
        raise ValueError(
            f'encoding must be the name of one, such as "cp1252" or "latin-1", not {encoding!r}.'
        ) from None
    return codecs.lookup(encoding).name if encoding else None


def line_ends(text: bytes) -> int:
    """How many LFs, CRLFs and lone CRs it has."""
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


def last_line_end(text: bytes) -> int:
    """The length of its whole lines. A CR at the very end may be half of a CRLF, and does not count."""
    return max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1


def _encoding_of(name: str, head: bytes, stated: str | None, advice: str) -> str:
    """From the first bytes. A mark overrules what was stated."""
    for mark, encoding in {**MARKS, codecs.BOM_UTF8: "utf-8-sig"}.items():
        if head.startswith(mark):
            return encoding
    if stated is None or not stated.startswith("utf"):
        guess = looks_like(head)
        if guess and (not opening_text(head) or guess.startswith(("a Git", "an HTML"))):
            raise ParseError(f"this is not a table of text. It looks like {guess}.", name)
        # Every other byte of UTF-16 is zero where the text is ASCII, as delimiters and line ends are.
        if re.search(rb"\0[\n\r,;\t]|[\n\r,;\t]\0|\0.\0", head):
            raise ParseError(f"the text holds zero bytes, as UTF-16 with no mark does. {advice}", name)
    return stated or "utf-8"


def utf8(
    name: str, file: BinaryIO, encoding: str | None, advice: str, advance: Callable[[int], None]
) -> Iterator[bytes]:
    """The text in pieces, with no mark. The advice is for text that cannot be decoded."""
    file.seek(0)
    pieces, head, lines, ended = unpacked(file, packing_of(file.read(16))), b"", 0, False
    try:
        while len(head) < _HEAD_BYTES and (piece := next(pieces, None)) is not None:
            head += piece
        encoding = _encoding_of(name, head[:_HEAD_BYTES], encoding, advice)
        decoder = codecs.getincrementaldecoder(encoding)()
        for piece in itertools.chain([head], pieces):
            advance(file.tell())
            text = decoder.decode(piece).encode()
            lines += text.count(b"\n")
            yield text
        ended = True
        yield decoder.decode(b"", final=True).encode()
    except BrokenStreamError as error:
        raise DataLossError(str(error), name) from None
    except UnicodeDecodeError as error:
        if ended:
            reason = f"the file ends inside a character, so it is cut or is not {error.encoding}. {advice}"
            raise DataLossError(reason, name) from None
        line, byte = lines + error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        own = (encoding or "").removesuffix("-sig")
        raise ParseError(f"line {line} is not {own}: it has the byte {byte:#x}. {advice}", name) from None
    except UnicodeError as error:
        raise ParseError(f"the text cannot be decoded: {error}. {advice}", name) from None


def blocks_of(name: str, pieces: Iterator[bytes], last_end: Callable[[bytes], int]) -> Iterator[bytes]:
    """The text, cut where `last_end` says that the last whole row of some of it ends. The last block may end anyhow."""
    held, size, wanted = list[bytes](), 0, _BLOCK_BYTES
    for piece in (whole[at : at + _BLOCK_BYTES] for whole in pieces for at in range(0, len(whole), _BLOCK_BYTES)):
        held.append(piece)
        if (size := size + len(piece)) >= wanted:
            if end := last_end(text := b"".join(held)):
                yield text[:end]
            elif size > MOST_LINE_BYTES:
                raise ParseError("a row is longer than the limit of 1 GiB, or a quote is never closed.", name)
            held, size = [text[end:]], size - end
            wanted = max(_BLOCK_BYTES, 2 * size)
    if size:
        yield b"".join(held)


class SurveyOpener(Opener[Any]):
    """Gives plain data, which its `context` makes from the file's name, the open file and `advance`."""

    index_kind = "survey"
    context: Callable[[str, BinaryIO, Callable[[int], None]], Any]

    def cached(self) -> Any:
        stored = array_file.load(self.index_path)
        return stored and stored.facts

    def build(self, file: BinaryIO) -> Any:
        found = self.context(self.source.name, file, self.advance)
        return array_file.store(self.index_path, Stored(found, [])).facts
