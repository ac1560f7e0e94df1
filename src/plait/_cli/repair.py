"""``plait repair``."""

from __future__ import annotations

import os

import click

from plait._cli.sources.data import Data
from plait._cli.sources.formats import TOKENS
from plait._cli.sources.recognise import recognise
from plait._cli.terminal import check_output, counted, damage_line
from plait._cli.tfrecord.scanning import Scan, bytes_bar
from plait._core.errors import DataLossError, printable
from plait._core.fused.byte_column import ByteColumn
from plait._storage.data_file import find_files
from plait._storage.urls import shown
from plait.io import TFRecordWriter


def _refuse(data: Data) -> None:
    reason = f"repair is only for TFRecord files, and this is {data.format.title}. plait verify checks it."
    raise DataLossError(reason, shown(data.names[0]))


@click.command("repair", short_help="Copy the sound records of a TFRecord file.")
@click.argument("name", metavar="IN")
@click.argument("output", metavar="OUT")
@click.option(
    "--compression",
    type=click.Choice(["none", "gzip", "zlib"], case_sensitive=False),
    help="For OUT. By default it is that of IN.",
)
@click.option("-f", "--force", is_flag=True, help="Replace OUT if it exists.")
def command(name: str, output: str, compression: str | None, force: bool) -> None:
    """Copy the sound records of the TFRecord file IN to OUT, in order, and say what was left out.

    IN is never changed, and OUT appears only once it is whole.
    """
    data = recognise([name]).data
    # A record file with a damaged start may be named as raw tokens are, so the scan below decides for those.
    if data and data.format is not TOKENS:
        _refuse(data)
    sources = find_files(name)
    if len(sources) > 1:
        raise click.UsageError(
            f"IN names {len(sources):,} files. Repair one at a time; plait verify says which need it."
        )
    check_output(output, sources)
    # A shell pattern that matches two shards would otherwise have the second replaced by the first.
    if os.path.lexists(output) and not force:
        raise click.UsageError(f"{printable(output)} exists. Give another name, or pass --force to replace it.")
    with bytes_bar("Repairing", sources) as advance:
        scan = Scan(sources[0], advance)
        chosen = scan.compression if compression is None else compression.upper().replace("NONE", "")
        with TFRecordWriter(output, chosen) as writer:
            for lot in scan:
                for record in ByteColumn(lot).rows():
                    writer.write(record)
            if data and not scan.records:
                _refuse(data)
            scan.require_records()
    left_out = f"Left out {counted(len(scan.damage), 'damaged place')}:" if scan.damage else "There was no damage."
    click.echo(f"Wrote {counted(scan.records, 'record')} to {printable(output)}. {left_out}")
    for damage in scan.damage:
        click.echo(damage_line(damage))
