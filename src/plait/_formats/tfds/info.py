"""``dataset_info.json``: the splits, and the names and lengths of their shards."""

from __future__ import annotations

import glob
import os
import re
from typing import Any, NamedTuple

from plait._core.errors import DataLossError, printable
from plait._formats.tfds import documents
from plait._formats.tfds.documents import MalformedError, expect, number, quoted
from plait._storage import urls
from plait._storage.remote import Options

NAME = "dataset_info.json"
MOST_SHARDS, MOST_IN_SHARD = 1_000_000, 2**40
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MOST_NAME = 255
# No part is a pattern, a query or a way out of the folder.
_INSIDE = re.compile(r"\w[\w.=+-]*(/\w[\w.=+-]*)*")


class Split(NamedTuple):
    """`template` lacks only the shard's numbers."""

    template: str
    lengths: list[int]

    def file_name(self, shard: int) -> str:
        total = f"{len(self.lengths):05}"
        index = str(shard).zfill(len(total))
        return _filled(self.template, SHARD_INDEX=index, NUM_SHARDS=total, SHARD_X_OF_Y=f"{index}-of-{total}")


class Info(NamedTuple):
    name: str  # of the JSON file
    file_format: str
    splits: dict[str, Split]


def _filled(template: str, **values: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template)


def _name(value: Any, what: str) -> str:
    if not 0 < len(text := expect(value, str, what)) <= _MOST_NAME:
        raise MalformedError(f"{what} must have from 1 to {_MOST_NAME} characters")
    return text


def _split(entry: dict[str, Any], name: str, dataset: str, file_format: str) -> Split:
    what = f"of the split {name!r}"
    stated = expect(entry.get("shardLengths", []), list, f"shardLengths {what}")
    if len(stated) > MOST_SHARDS:
        raise MalformedError(f"the split {name!r} has more than the limit of {MOST_SHARDS:,} shards")
    template = _name(entry.get("filepathTemplate", "") or _TEMPLATE, f"filepathTemplate {what}")
    split = Split(
        _filled(template, DATASET=dataset, SPLIT=name, FILEFORMAT=file_format),
        [number(length, f"each of shardLengths {what}", 0, MOST_IN_SHARD) for length in stated],
    )
    if not _INSIDE.fullmatch(first := split.file_name(0)):
        raise MalformedError(f"the shards {what} would have names such as {quoted(first)}, which is no plain file name")
    if len(stated) > 1 and first == split.file_name(1):
        raise MalformedError(f"filepathTemplate {what} gives all of its shards one name")
    return split


def _parsed(file: str, body: dict[str, Any]) -> Info:
    with documents.blaming(file):
        dataset, file_format = _name(body.get("name"), "name"), _name(body.get("fileFormat", "tfrecord"), "fileFormat")
        splits: dict[str, Split] = {}
        for entry in expect(body.get("splits", []), list, "splits"):
            if (name := _name(expect(entry, dict, "a split").get("name"), "a split's name")) in splits:
                raise MalformedError(f"the split {name!r} comes twice")
            splits[name] = _split(entry, name, dataset, file_format)
    return Info(file, file_format, splits)


def read_info(folder: str, options: Options) -> Info:
    try:
        return _parsed(*documents.read(folder, NAME, options))
    except FileNotFoundError:
        patterns = [] if urls.is_url(folder) else [os.path.join(glob.escape(folder), *"*" * n, NAME) for n in (1, 2, 3)]
        inner = next((found for pattern in patterns for found in sorted(glob.glob(pattern))), None)
        raise FileNotFoundError(
            f"There is no {NAME} in {printable(urls.shown(folder))}. Name the folder of one version, such as "
            f"{os.path.dirname(inner) if inner else 'mnist/3.0.1'!r}."
        ) from None


def wrong_length(shard: str, count: int, stated: int) -> DataLossError:
    return DataLossError(f"the file has {count:,} records, but shardLengths in {NAME} says {stated:,}", shard)
