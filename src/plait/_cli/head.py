"""``plait head``."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

import click
from numpy.typing import NDArray

from plait._cli.records import decode, records_from
from plait._cli.terminal import count_option, files_argument, json_text, start_option
from plait._inspect.content import as_text
from plait._storage.data_file import find_files


@click.command("head", short_help="Print records as JSON Lines.")
@files_argument
@count_option(10)
@start_option
def command(names: tuple[str, ...], count: int, start: int) -> None:
    """Print records as JSON Lines, with exact values.

    \b
    An Example is {"key": [values]}, with null for a key that has no kind.
    A SequenceExample is {"context": {...}, "feature_lists": {"key": [[values], ...]}}.
    Bytes are a string if they are UTF-8 text, and otherwise {"base64": "..."}.
    So is a whole record that is neither message.
    Floats that are not finite are "NaN", "Infinity" or "-Infinity".
    """
    for record in records_from(find_files(names), start, count):
        click.echo(json_text(_as_json(record.data)))


def _as_json(record: bytes) -> Any:
    example = decode(record)
    if example is None:
        return _bytes(record)
    features = {key: None if values is None else _values(values) for key, values in example.features.items()}
    if not example.lists:
        return features
    lists = {key: list(map(_values, steps)) for key, steps in example.lists.items()}
    return {"context": features, "feature_lists": lists}


def _values(values: NDArray[Any]) -> list[Any]:
    if values.dtype.hasobject:
        return list(map(_bytes, values))
    return [value if math.isfinite(value) else json.dumps(value) for value in values.tolist()]


def _bytes(value: bytes) -> Any:
    text = as_text(value)
    return {"base64": base64.b64encode(value).decode()} if text is None else text
