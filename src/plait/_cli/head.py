"""``plait head``."""

from __future__ import annotations

from typing import Any

import click

from plait._cli.sources.recognise import recognise
from plait._cli.sources.values import plain
from plait._cli.terminal import count_option, files_argument, json_text, start_option
from plait._cli.tfrecord.records import decode, records_from


@click.command("head", short_help="Print records as JSON Lines.")
@files_argument
@count_option(10)
@start_option
def command(names: tuple[str, ...], count: int, start: int) -> None:
    """Print records as JSON Lines, with exact values.

    \b
    A row of a table, a sample of a tar or a file of a folder is {"key": value}.
    An Example is {"key": [values]}, with null for a key that has no kind.
    A SequenceExample is {"context": {...}, "feature_lists": {"key": [[values], ...]}}.
    Bytes are a string if they are UTF-8 text, and otherwise {"base64": "..."}.
    So is a whole record that is neither message.
    Floats that are not finite are "NaN", "Infinity" or "-Infinity".
    """
    found = recognise(names)
    if found.data:
        elements = found.data.elements(start, count)
    else:
        elements = (record.data for record in records_from(found.files, start, count))
    for element in elements:
        click.echo(json_text(plain(_unpacked(element) if isinstance(element, bytes) else element)))


def _unpacked(record: bytes) -> Any:
    example = decode(record)
    if example is None:
        return record
    return {"context": example.features, "feature_lists": example.lists} if example.lists else example.features
