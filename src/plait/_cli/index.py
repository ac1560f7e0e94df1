"""``plait index``."""

from __future__ import annotations

import os

import click

from plait._cli.sources.checks import open_splits, touch
from plait._cli.sources.formats import FOLDER
from plait._cli.sources.recognise import recognise
from plait._cli.terminal import counted, files_argument
from plait._core.errors import printable
from plait._formats.tfrecord.indexing import open_table
from plait._storage import cache_folder
from plait._storage.data_file import find_files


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
    sources = data.files if data else find_files(found.names)
    # A dataset does without a cache that it cannot write, but here that would be work for nothing.
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"The cache folder {folder} cannot be written. Set PLAIT_CACHE_DIR to another.")
    if data:
        with data.explaining():
            records = counted(touch(data.open(on_error="skip") if skip_damage else data.dataset), data.format.noun)
    else:
        records = counted(len(open_table(sources, skip_damage)[0]), "record")
    if found.tfds and not skip_damage:
        open_splits(found.tfds)
    click.echo(f"Indexed {records} of {counted(len(sources), 'file')} in {printable(folder)}.")
