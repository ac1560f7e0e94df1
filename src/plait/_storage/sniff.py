"""What a file that is not a record file looks like."""

from __future__ import annotations

_MAGIC = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull` to fetch the real file)",
    b"\x1f\x8b": "a GZIP file",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy array file",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"RIFF": "a WAV, AVI or WebP file",
    b"\x28\xb5\x2f\xfd": "a Zstandard file (plait inflates only GZIP and ZLIB)",
    b"BZh": "a bzip2 file (plait inflates only GZIP and ZLIB)",
    b"\xfd7zXZ": "an xz file (plait inflates only GZIP and ZLIB)",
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
    if head[257:262] == b"ustar":
        return "a tar archive"
    if (text := opening_text(head)) is None:
        return None
    if text.lower().startswith(("<!doctype html", "<html")):
        return "an HTML page, perhaps an error page that was saved in place of a download"
    kind = "XML" if text.startswith("<?xml") else "JSON" if text.startswith(("{", "[")) else "text"
    return f"{kind} that begins {text[:40]!r}"
