"""``plait index``."""

from __future__ import annotations

import os
from typing import Any

import click

import plait
from plait._cli.sources.data import argument_in
from plait._cli.sources.formats import FOLDER
from plait._cli.sources.recognise import recognise
from plait._cli.sources.tfds import Shards, counts_of
from plait._cli.terminal import counted, files_argument
from plait._core.errors import ParseError, printable
from plait._storage import cache_folder


@click.command("index", short_help="Build indexes ahead of training.")
@files_argument
@click.option("--skip-damage", is_flag=True, help='Build the indexes that on_error="skip" uses.')
def command(names: tuple[str, ...], skip_damage: bool) -> None:
    """Build the indexes that len, shuffle and resuming need, so that a training job starts at once.

    They go to plait's cache folder, as does a plain copy of each compressed file and a decoded copy of each table.
    Files that have not changed since they were indexed are passed over.
    """
    found, folder = recognise(names), cache_folder.folder()
    data = found.data
    if data and skip_damage and not data.format.skips:
        raise click.UsageError(f"--skip-damage is for TFRecord files and tars, and this is {data.format.title}.")
    if data and data.format is FOLDER:
        click.echo(f"Found {counted(len(data.dataset), 'file')}. A folder needs no index.")
        return
    sources = found.files
    # A dataset does without a cache that it cannot write, but here that would be work for nothing.
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"The cache folder {folder} cannot be written. Set PLAIT_CACHE_DIR to another.")
    if data:
        with data.explaining():
            count = _built_length(dataset := data.open(on_error="skip") if skip_damage else data.dataset)
    else:
        count = len(dataset := plait.TFRecordDataset(found.names, on_error="skip" if skip_damage else "raise"))
    if found.tfds and not skip_damage:
        Shards(found.tfds).require(sources, counts_of(dataset))
    indexed = counted(count, data.format.noun if data else "record")
    click.echo(f"Indexed {indexed} of {counted(len(sources), 'file')} in {printable(folder)}.")


def _built_length(dataset: plait.Dataset[Any]) -> int:
    """The length, after building all that a shuffle needs by reading out of order."""
    if count := len(dataset):
        # A null that needs `fill` is met only once the copy is made, and is no fault of the index.
        try:
            list(dataset.select([count - 1, 0]))
        except ParseError as error:
            if argument_in(error) != "fill":
                raise
    return count
