"""What a file looks like, and which of plait's datasets reads it."""

from __future__ import annotations

import re

from plait import _native

RIEGELI = bytes.fromhex("83af70d10d884a3f")
_FROM_ARROW = "(open it with PyArrow, and pass the table to plait.Dataset.from_arrow)"
_IN_FOLDER = "(read its folder with plait.FolderDataset)"
_MAGIC = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull` to fetch the real file)",
    b"\x1f\x8b": "a GZIP file",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file (read it with plait.ParquetDataset)",
    b"ARROW1": f"an Arrow file {_FROM_ARROW}",
    RIEGELI: "an ArrayRecord file (read it with plait.ArrayRecordDataset), or another in the Riegeli format",
    b"MMIDIDX\0\0": "an .idx file of Megatron's (read it with plait.TokenDataset)",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3\0": "an SQLite database",
    b"\x0a\x23\xd7\xce": "an MXNet RecordIO file",
    b"SEQ\x06": "a Hadoop sequence file",
    b"%PDF-": "a PDF document",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\x04\x22\x4d\x18": "an LZ4 file (plait inflates only GZIP and ZLIB)",
    b"\xff\x06\0\0sNaPpY": "a Snappy file (plait inflates only GZIP and ZLIB)",
    b"GIF8": f"a GIF picture {_IN_FOLDER}",
    b"II*\0": f"a TIFF picture {_IN_FOLDER}",
    b"MM\0*": f"a TIFF picture {_IN_FOLDER}",
    b"fLaC": f"a FLAC file {_IN_FOLDER}",
    b"OggS": f"an Ogg file {_IN_FOLDER}",
    b"\x1a\x45\xdf\xa3": f"a Matroska or WebM file {_IN_FOLDER}",
    b"\x93NUMPY": "a NumPy array file (read token ids with plait.TokenDataset)",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": f"a PNG picture {_IN_FOLDER}",
    b"\xff\xd8\xff": f"a JPEG picture {_IN_FOLDER}",
    b"RIFF": f"a WAV, AVI or WebP file {_IN_FOLDER}",
    b"\x28\xb5\x2f\xfd": "a Zstandard file (plait inflates only GZIP and ZLIB)",
    b"BZh": "a bzip2 file (plait inflates only GZIP and ZLIB)",
    b"\xfd7zXZ": "an xz file (plait inflates only GZIP and ZLIB)",
}
# These are told by more than their first bytes, which a record's length could begin with.
_PATTERNS = {
    rb".{257}ustar": "a tar archive (read it with plait.TarDataset)",
    rb"\xff{4}..\0\0[\x04-\x40]\0\0\0": f"an Arrow stream, such as Hugging Face's datasets writes {_FROM_ARROW}",
    rb"....\0{4}\{\"": "a safetensors file",
    rb".{16}\xde\xc0\xef\xbe": "an LMDB database",
    rb"....ftyp": f"an MP4, MOV or HEIF file {_IN_FOLDER}",
    rb"ID3[\x02-\x04]\0": f"an MP3 file {_IN_FOLDER}",
    rb"ORC[^\w\s]": "an ORC file",
    rb"\x80(?:[\x04\x05]\x95....\0{4}|[\x02-\x05][\]}(c])": "a Python pickle",
}


def opening_text(head: bytes) -> str | None:
    """The start of a file's text, if it is text. Its last character may be cut."""
    text = head.decode("utf-8-sig", "replace")[:200].strip()
    return text if text and "\ufffd" not in text[:-1] and "".join(text.split()).isprintable() else None


def is_json_lines(head: bytes) -> bool:
    """Whether the first line is a whole object, as far as it can be seen."""
    line, ended, _ = head.decode("utf-8-sig", "replace").lstrip().partition("\n")
    return bool(opening_text(head) and re.match(r'\{\s*["}]', line) and (not ended or line.rstrip().endswith("}")))


def is_delimited(head: bytes) -> bool:
    """Whether the first few whole lines have equally many cells, and more than one."""
    text = re.sub(r'"[^"]*"', "", head.decode("utf-8-sig", "replace"))
    lines = [line for line in text.split("\n")[:-1] if line.strip()][:5]
    if len(lines) < 2 or not opening_text(head) or lines[0].lstrip().startswith(("{", "[", "<")):
        return False
    return any(mark in lines[0] and len({line.count(mark) for line in lines}) == 1 for mark in ",\t;|")


def looks_like(head: bytes) -> str | None:
    """A guess from a file's first few hundred bytes."""
    if _native.valid_header(head):
        return "a TFRecord file (read it with plait.TFRecordDataset)"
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
    reader = "JSONLinesDataset" if is_json_lines(head) else "CSVDataset" if is_delimited(head) else None
    return f"{kind} that begins {text[:40]!r}" + f" (read it with plait.{reader})" * bool(reader)
