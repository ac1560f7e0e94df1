"""The datasets that read files. They keep tf.data's class-like names, and each only builds a `Dataset`.

A format is imported when it is first used, since some need extras.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait import _ops
from plait._dataset import Dataset, node_of
from plait._formats.folder import folder_files


def _names(filenames: Any) -> Any:
    return node_of(filenames, "filenames") if isinstance(filenames, Dataset) else filenames


def _listed(filenames: Any) -> Any:
    if isinstance(filenames, Dataset):
        raise TypeError("This source is indexed, so it takes a pattern or a list of names, and not a dataset of them.")
    return filenames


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


def TarDataset(
    filenames: Any, columns: Any = None, *, on_error: str = "raise", storage_options: Mapping[str, Any] | None = None
) -> Dataset[dict[str, Any]]:
    """The samples of WebDataset shards, as ``{"__key__": str, "jpg": bytes, ...}``.

    A sample is a run of members whose names agree up to the first dot of their last part. The rest of a name is its
    field. A member is read only when something uses its bytes, and nothing is extracted.

    Args:
        filenames: As for `TFRecordDataset`, but not a dataset.
        columns: The fields to give. A sample that lacks one is a `ParseError`.
        on_error: ``"skip"`` leaves out damaged samples, with a warning, in place of raising `DataLossError`.
        storage_options: For URLs, the settings of their fsspec file system.

    >>> import tarfile
    >>> _ = (folder / "7.cls").write_text("3")
    >>> with tarfile.open(folder / "0.tar", "w") as shard:
    ...     shard.add(folder / "7.cls", "7.cls")
    >>> TarDataset(folder / "0.tar").decode({"cls": int})[0]
    {'__key__': '7', 'cls': np.int64(3)}
    """
    from plait._formats.tar.source import tar_files

    return Dataset(tar_files(_listed(filenames), columns, on_error, storage_options))


def ParquetDataset(
    filenames: Any,
    columns: Any = None,
    *,
    fill: Mapping[Any, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    """The rows of Parquet files, as dicts. It needs the ``arrow`` extra.

    Args:
        filenames: As for `TFRecordDataset`, but not a dataset. Folders are searched at any depth, and those named
            ``key=value`` give columns.
        columns: The names of the columns to read, or a dict from those to dtypes. A tuple is a path into a struct.
        fill: By column, the value of a null. Without one, a null is NaN among floats, None among text and bytes, an
            empty list among lists, and a `ParseError` among integers and booleans.
        storage_options: For URLs, the settings of their fsspec file system.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"n": [1, None], "s": ["a", "b"]}), folder / "0.parquet")
    >>> ParquetDataset(folder / "0.parquet", ["n"], fill={"n": -1}).batch(2)[0]
    {'n': array([ 1, -1])}
    """
    from plait._formats.table.parquet import parquet_files

    return Dataset(parquet_files(_listed(filenames), columns, fill, storage_options))


def JSONLinesDataset(
    filenames: Any,
    columns: Any = None,
    *,
    fill: Mapping[Any, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    r"""The objects of JSON Lines files, as dicts typed from all the lines. The arguments are as for `ParquetDataset`.

    >>> _ = (folder / "0.jsonl").write_text('{"n": 1}\n{"n": 2.5}\n')
    >>> JSONLinesDataset(folder / "0.jsonl").batch(2)[0]
    {'n': array([1. , 2.5])}
    """
    from plait._formats.table.json_lines import json_lines_files

    return Dataset(json_lines_files(_listed(filenames), columns, fill, storage_options))


def CSVDataset(
    filenames: Any,
    columns: Any = None,
    *,
    fill: Mapping[Any, Any] | None = None,
    delimiter: str | None = None,
    header: bool = True,
    skip_rows: int = 0,
    decimal: str = ".",
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    r"""The rows of CSV files, as dicts typed from all the rows. Other arguments are as for `ParquetDataset`.

    Args:
        delimiter: By default a comma, tab, semicolon or bar is detected.
        header: If False the columns are numbered from 0, unless `columns` names them all in order.
        skip_rows: The number of lines above the header.
        decimal: The decimal mark, ``"."`` or ``","``.
        encoding: By default UTF-8, or what the file's byte-order mark says.

    >>> _ = (folder / "0.csv").write_text("code;n\n007;1\n")
    >>> CSVDataset(folder / "0.csv")[0]
    {'code': '007', 'n': np.int64(1)}
    """
    from plait._formats.table.csv import csv_files

    dialect = delimiter, header, skip_rows, decimal, encoding
    return Dataset(csv_files(_listed(filenames), columns, fill, *dialect, storage_options))


def TokenDataset(
    filenames: Any,
    length: int | None = None,
    *,
    dtype: Any = None,
    overlap: int = 0,
    eos: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[Any]:
    """Windows or documents of token ids, as int32, or as int64 if they are stored so.

    Args:
        filenames: ``.npy`` files, Megatron's ``.bin`` and ``.idx`` by either name or their prefix, or raw files.
        length: That of a window. A file's tail that is too short for one is left out. With None, the elements are
            documents, as the ``.idx`` or `eos` parts them.
        dtype: That of the ids in raw files. It is never guessed.
        overlap: How many ids neighbouring windows share.
        eos: The id that ends a document.
        storage_options: For URLs, the settings of their fsspec file system.

    >>> np.arange(6, dtype=np.uint16).tofile(folder / "0.bin")
    >>> TokenDataset(folder / "0.bin", 3, dtype=np.uint16, overlap=1).batch(2)[0].tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    from plait._formats.tokens.source import token_files

    return Dataset(token_files(_listed(filenames), length, dtype, overlap, eos, storage_options))


def ArrayRecordDataset(filenames: Any, *, storage_options: Mapping[str, Any] | None = None) -> Dataset[bytes]:
    """The records of ArrayRecord files. It needs the ``array-record`` extra.

    The arguments are as for `TFRecordDataset`, but `filenames` cannot be a dataset.

    >>> from array_record.python.array_record_module import ArrayRecordWriter
    >>> writer = ArrayRecordWriter(str(folder / "0.array_record"), "group_size:1")
    >>> writer.write(b"one")
    >>> writer.close()
    >>> ArrayRecordDataset(folder / "0.array_record")[0]
    b'one'
    """
    from plait._formats.table.array_record import array_record_files

    return Dataset(array_record_files(_listed(filenames), storage_options))


def TFDSDataset(
    folder: Any,
    split: str,
    columns: Any = None,
    *,
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    """The examples of a folder that TensorFlow Datasets wrote, as ``tfds.as_numpy`` gives them, in file order.

    Neither TFDS nor TensorFlow is needed. Text is bytes, and the steps of an RLDS episode are arrays with a step axis.

    Args:
        folder: The path or URL of the folder that holds ``dataset_info.json``.
        split: A split's name, or TFDS's slices, such as ``"train[:10%]+test"``.
        columns: The features to read. A tuple in the list is the path of a nested one.
        decode: If False, pictures and encoded sound stay bytes.
        storage_options: For a URL, the settings of its fsspec file system.

    >>> import json
    >>> from plait.io import TFRecordWriter, serialize_example
    >>> def kind(name, **content):
    ...     return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}
    >>> _ = (folder / "features.json").write_text(json.dumps(kind("FeaturesDict", label=kind("ClassLabel"))))
    >>> info = {"name": "toy", "splits": [{"name": "train", "shardLengths": [4]}]}
    >>> _ = (folder / "dataset_info.json").write_text(json.dumps(info))
    >>> with TFRecordWriter(folder / "toy-train.tfrecord-00000-of-00001") as writer:
    ...     for n in range(4):
    ...         writer.write(serialize_example({"label": n}))
    >>> TFDSDataset(folder, "train[50%:]").batch(2)[0]
    {'label': array([2, 3])}
    """
    return Dataset(_ops.sources.tfds.tfds_folder(folder, split, columns, decode, storage_options))
