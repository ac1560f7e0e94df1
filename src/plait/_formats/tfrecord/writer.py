"""Writing record files."""

from __future__ import annotations

import contextlib
import warnings
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from plait import _native
from plait._formats.example.functions import as_record
from plait._storage import whole_files
from plait._storage.atomic import Unfinished
from plait._storage.inflate import WINDOW_BITS, as_compression
from plait._storage.paths import as_path
from plait._storage.urls import shown


class TFRecordWriter:
    """Writes records to a file that appears only on a clean close.

    Leaving the ``with`` block by an exception, or never closing, leaves any earlier file as it was.

    Args:
        path: A local path or a URL.
        options: ``"GZIP"``, ``"ZLIB"``, or TensorFlow's ``TFRecordOptions``.
        storage_options: For a URL, what fsspec takes for its store.

    >>> from plait import TFRecordDataset
    >>> with TFRecordWriter(folder / "words.tfrecord") as writer:
    ...     writer.write(b"hello")
    >>> list(TFRecordDataset(folder / "words.tfrecord"))
    [b'hello']
    """

    _file: Unfinished | None = None

    def __init__(self, path: Any, options: Any = None, *, storage_options: Mapping[str, Any] | None = None) -> None:
        compression = as_compression(getattr(options, "compression_type", options))
        level = getattr(options, "compression_level", None)
        self._deflate = (
            zlib.compressobj(-1 if level is None else level, wbits=WINDOW_BITS[compression]) if compression else None
        )
        name = as_path(path)
        self._path = shown(name)
        self._failure: BaseException | None = None
        self._file = whole_files.create(name, storage_options)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Unfinished]:
        if self._file is None:
            raise self._closed()
        try:
            yield self._file
        except BaseException as error:
            self._abandon(error)
            raise

    def _closed(self) -> Exception:
        if self._failure is not None:
            return OSError(f"{self._path} was not written, because an earlier write failed: {self._failure!r}")
        return ValueError(f"The writer of {self._path} is closed.")

    def _abandon(self, failure: BaseException | None = None) -> None:
        file, self._file, self._failure = self._file, None, failure
        if file is not None:
            file.discard()

    def write(self, record: bytes) -> None:
        """Appends one record, such as `serialize_example` gives."""
        frame = _native.frame(record if type(record) is bytes else as_record(record))
        if self._file is None:
            raise self._closed()
        try:
            self._file.file.write(self._deflate.compress(frame) if self._deflate else frame)
        except BaseException as error:
            # Part of a record may have gone out, so the file can no longer be finished.
            self._abandon(error)
            raise

    def flush(self) -> None:
        """Hands what is buffered to the system. The file still appears only on `close`."""
        with self._writing() as target:
            target.file.flush()

    def close(self) -> None:
        """Finishes the file and puts it in place."""
        if self._file is None and self._failure is None:
            return
        with self._writing() as target:
            if self._deflate:
                target.file.write(self._deflate.flush())
            target.commit()
        self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def __del__(self) -> None:
        if self._file is not None:
            self._abandon()
            warnings.warn(f"{self._path} was not written, because its TFRecordWriter was never closed.", stacklevel=1)
