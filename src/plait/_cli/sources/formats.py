"""The table of formats: how each is recognised, and what its reader can do."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _native
from plait._core import faults
from plait._formats.tar.members import is_header
from plait._formats.tokens.files import MEGATRON, NPY, head_of
from plait._runtime.threads import carry_on
from plait._storage.data_file import DataFile
from plait._storage.sniff import RIEGELI, is_json_lines, opening_text

_WINDOW = 1024


class Format(NamedTuple):
    """One format.

    Attributes:
        reader: The name of its dataset in `plait`.
        noun: What one element is called.
        signature: Whether a file whose contents start so is of this format.
        arguments: Those that its reader cannot do without, from the files.
        deep: Its reader searches the folders in a folder.
        nulls: Its reader takes `fill`.
        gaps: An element may lack a key.
        seeks: Any element can be read without a decoded copy of its file.
        skips: Its reader takes ``on_error="skip"``.
    """

    key: str
    title: str
    reader: str
    noun: str
    endings: tuple[str, ...] = ()
    signature: Callable[[bytes], Any] = lambda head: False
    arguments: Callable[[Sequence[DataFile]], dict[str, Any]] = lambda files: {}
    deep: bool = False
    nulls: bool = False
    gaps: bool = False
    seeks: bool = False
    skips: bool = False


def _starts(*magics: bytes) -> Callable[[bytes], bool]:
    return lambda head: head.startswith(magics)


def _is_tar(head: bytes) -> bool:
    return is_header(head[:512]) or head[257:262] == b"ustar"


def _is_parquet(head: bytes) -> bool:
    # A column of a CSV may have this name.
    return head.startswith(b"PAR1") and not opening_text(head)


def _window(files: Sequence[DataFile]) -> dict[str, Any]:
    """A length for files that list no documents: that of an array's rows, if it has any."""
    head = head_of(files[0], carry_on)
    if not head.startswith(NPY):
        return {}
    try:
        file, npy = io.BytesIO(head), np.lib.format
        shape = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)[0]
    except Exception as error:
        # The reader says what is wrong with the header.
        faults.pass_on_interrupt(error)
        shape = (_WINDOW,)
    return {"length": max(shape[-1] if len(shape) > 1 else min(math.prod(shape), _WINDOW), 1)}


# The endings are repeated here, since importing a table's module imports PyArrow.
TAR = Format("tar", "tar", "TarDataset", "sample", (".tar", ".tgz"), _is_tar, gaps=True, seeks=True, skips=True)
PARQUET = Format(
    "parquet", "Parquet", "ParquetDataset", "row", (".parquet", ".parq", ".pq"), _is_parquet, deep=True, nulls=True
)
ARRAY_RECORD = Format(
    "array_record", "ArrayRecord", "ArrayRecordDataset", "record", (".array_record", ".arrayrecord"), _starts(RIEGELI)
)
TOKENS = Format(
    "tokens", "tokens", "TokenDataset", "row", (".bin", ".npy"), _starts(NPY, MEGATRON), _window, seeks=True
)
JSON_LINES = Format(
    "jsonl", "JSON Lines", "JSONLinesDataset", "row", (".jsonl", ".ndjson"), is_json_lines, deep=True, nulls=True
)
CSV = Format("csv", "CSV", "CSVDataset", "row", (".csv", ".tsv"), deep=True, nulls=True)
FOLDER = Format("folder", "a folder of media", "FolderDataset", "file", deep=True, seeks=True)
TFDS = Format("tfds", "TFDS", "TFDSDataset", "example", seeks=True)
# The commands read these files themselves, to step over damage.
TFRECORD = Format(
    "tfrecord", "TFRecord", "TFRecordDataset", "record", (".tfrecord", ".tfrecords"), _native.valid_header
)

# Where a folder has files of several formats, the earliest here is taken for its data.
FORMATS = (TFRECORD, TAR, PARQUET, ARRAY_RECORD, TOKENS, CSV, JSON_LINES)
