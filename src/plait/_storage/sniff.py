"""What a file that is not a record file looks like."""

from __future__ import annotations

import re

RIEGELI = bytes.fromhex("83af70d10d884a3f")
_MAGIC = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull` to fetch the real file)",
    b"\x1f\x8b": "a GZIP file",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    RIEGELI: "an ArrayRecord file, or another in the Riegeli format",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3\0": "an SQLite database",
    b"\x0a\x23\xd7\xce": "an MXNet RecordIO file",
    b"SEQ\x06": "a Hadoop sequence file",
    b"%PDF-": "a PDF document",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\x04\x22\x4d\x18": "an LZ4 file (plait inflates only GZIP and ZLIB)",
    b"\xff\x06\0\0sNaPpY": "a Snappy file (plait inflates only GZIP and ZLIB)",
    b"GIF8": "a GIF picture",
    b"II*\0": "a TIFF picture",
    b"MM\0*": "a TIFF picture",
    b"fLaC": "a FLAC file",
    b"OggS": "an Ogg file",
    b"\x1a\x45\xdf\xa3": "a Matroska or WebM file",
    b"\x93NUMPY": "a NumPy array file",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"RIFF": "a WAV, AVI or WebP file",
    b"\x28\xb5\x2f\xfd": "a Zstandard file (plait inflates only GZIP and ZLIB)",
    b"BZh": "a bzip2 file (plait inflates only GZIP and ZLIB)",
    b"\xfd7zXZ": "an xz file (plait inflates only GZIP and ZLIB)",
}
# These are told by more than their first bytes, which a record's length could begin with.
_PATTERNS = {
    rb".{257}ustar": "a tar archive",
    rb"\xff{4}..\0\0[\x04-\x40]\0\0\0": "an Arrow stream, such as Hugging Face's datasets writes",
    rb"....\0{4}\{\"": "a safetensors file",
    rb".{16}\xde\xc0\xef\xbe": "an LMDB database",
    rb"....ftyp": "an MP4, MOV or HEIF file",
    rb"ID3[\x02-\x04]\0": "an MP3 file",
    rb"ORC[^\w\s]": "an ORC file",
    rb"\x80(?:[\x04\x05]\x95....\0{4}|[\x02-\x05][\]}(c])": "a Python pickle",
}


def opening_text(head: bytes) -> str | None:
    """The start of a file's text, if it is text. Its last character may be cut."""
    text = head.decode("utf-8-sig", "replace")[:200].strip()
    return text if text and "\ufffd" not in text[:-1] and "".join(text.split()).isprintable() else None


def looks_like(head: bytes) -> str | None:
    """A guess from a file's first few hundred bytes."""
    for magic, what in _MAGIC.items():
        if head.startswith(magic):
            return what
    for pattern, what in _PATTERNS.items():
        if re.match(pattern, head, re.S):
            return what
    if (text := opening_text(head)) is None:
        return None
    if text.lower().startswith(("<!doctype html", "<html")):
        return "an HTML page, perhaps an error page that was saved in place of a download"
    kind = "XML" if text.startswith("<?xml") else "JSON" if text.startswith(("{", "[")) else "text"
    return f"{kind} that begins {text[:40]!r}"
