"""The datasets that read files. They keep tf.data's class-like names, and each only builds a `Dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait import _ops
from plait._dataset import Dataset, node_of
from plait._formats.folder import folder_files


def _names(filenames: Any) -> Any:
    return node_of(filenames, "filenames") if isinstance(filenames, Dataset) else filenames


def TFRecordDataset(
    filenames: Any,
    compression_type: str | None = None,
    buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    *,
    on_error: str = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[bytes]:
    """The records of TFRecord files, with both checksums of each verified.

    Args:
        filenames: A path, pattern, folder, URL or ``name@N`` shard spec; a list of those, kept in its order; or a
            dataset of names, which gives a stream.
        compression_type: ``"GZIP"``, ``"ZLIB"`` or ``""``, to insist on one. By default each file's is detected.
        buffer_size: Kept for tf.data's signature; it has no effect.
        num_parallel_reads: The same. Reading is always parallel, and the order never changes.
        on_error: ``"skip"`` leaves out damaged records, with a warning, in place of raising `DataLossError`.
        storage_options: For URLs, the settings of their fsspec file system.

    >>> from plait.io import TFRecordWriter, serialize_example
    >>> with TFRecordWriter(folder / "squares.tfrecord", "GZIP") as writer:
    ...     for n in range(4):
    ...         writer.write(serialize_example({"square": n * n}))
    >>> TFRecordDataset(folder / "squares.tfrecord").parse().batch(4)[0]
    {'square': array([0, 1, 4, 9])}
    """
    return Dataset(
        _ops.sources.records.record_files(
            _names(filenames), compression_type, buffer_size, num_parallel_reads, on_error, storage_options
        )
    )


def TextLineDataset(
    filenames: Any,
    compression_type: str | None = None,
    buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
) -> Dataset[bytes]:
    r"""A stream of the lines of text files, as bytes without their endings or a byte-order mark.

    Text whose mark says UTF-16 or UTF-32 comes as UTF-8. The arguments are as for `TFRecordDataset`.

    >>> _ = (folder / "lines.txt").write_bytes(b"one\r\ntwo")
    >>> list(TextLineDataset(folder / "lines.txt"))
    [b'one', b'two']
    """
    return Dataset(_ops.sources.lines.text_lines(_names(filenames), compression_type, buffer_size, num_parallel_reads))


def FixedLengthRecordDataset(
    filenames: Any,
    record_bytes: int,
    header_bytes: int | None = None,
    footer_bytes: int | None = None,
    buffer_size: int | None = None,
    compression_type: str | None = None,
    num_parallel_reads: int | None = None,
) -> Dataset[bytes]:
    """Records of one size, between each file's header and footer. Other arguments are as for `TFRecordDataset`.

    The dataset is indexed, unless a file is compressed or remote, or `filenames` is a dataset.

    >>> _ = (folder / "pairs.bin").write_bytes(b"#aabb")
    >>> list(FixedLengthRecordDataset(folder / "pairs.bin", 2, header_bytes=1))
    [b'aa', b'bb']
    """
    sizes = record_bytes, header_bytes, footer_bytes
    return Dataset(
        _ops.sources.lines.fixed_records(_names(filenames), *sizes, buffer_size, compression_type, num_parallel_reads)
    )


def FolderDataset(
    root: Any,
    columns: Any = None,
    *,
    classes: Sequence[str] | None = None,
    extensions: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    """The files under a folder or URL, at any depth and sorted, as ``{"data": bytes, "label": int64, "path": str}``.

    The classes are the sorted sub-folders; with none there is no label. Hidden files and folders are passed over.
    A file is read only when something uses its bytes.

    Args:
        columns: Which of the three to give.
        classes: The names of the classes in order, so that validation has the labels of training.
        extensions: The endings of the files, in any letter case. By default those of pictures, sound and video.
        storage_options: For a URL, the settings of its fsspec file system.

    >>> (folder / "cat").mkdir()
    >>> _ = (folder / "cat" / "1.pgm").write_bytes(b"P5 1 1 255 a")
    >>> FolderDataset(folder)[0]
    {'data': b'P5 1 1 255 a', 'label': np.int64(0), 'path': 'cat/1.pgm'}
    """
    return Dataset(folder_files(root, columns, classes, extensions, storage_options))
