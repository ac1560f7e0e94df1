"""``plait verify``."""

from __future__ import annotations

import sys

import click

from plait._cli.scanning import Scan, bytes_bar
from plait._cli.terminal import DAMAGED, TROUBLE, complain, counted, damage_line, files_argument
from plait._core.errors import DataLossError, printable
from plait._formats.tfrecord.reading import FOREIGN
from plait._storage.data_file import find_files


@click.command("verify", short_help="Check every checksum, and list the damage.")
@files_argument
@click.option("-q", "--quiet", is_flag=True, help="Print only the damage.")
def command(names: tuple[str, ...], quiet: bool) -> None:
    """Check both checksums of every record, and list each damaged place. The exit code is 1 if there is one.

    In a compressed file, offsets count the inflated bytes.
    """
    sources = find_files(names)
    records = damaged = unread = others = 0
    for source in sources:
        try:
            with bytes_bar(f"Verifying {source.name}", [source]) as advance:
                for _ in (scan := Scan(source, advance)):
                    pass
        except (DataLossError, OSError, ValueError) as error:
            complain(str(error))
            lost = isinstance(error, DataLossError)
            damaged, unread = damaged + lost, unread + (not lost)
            continue
        name = printable(source.name)
        if not scan.records and scan.damage and scan.damage[0].reason.startswith(FOREIGN):
            click.echo(f"{name}: {printable(scan.damage[0].reason)}")
            others += 1
            continue
        records, damaged = records + scan.records, damaged + bool(scan.damage)
        if scan.damage:
            places, sound = counted(len(scan.damage), "place"), counted(scan.records, "sound record")
            click.echo(f"{name}: {click.style('DAMAGED', fg='red', bold=True)} in {places}, {sound}")
            click.echo("\n".join(map(damage_line, scan.damage)))
        elif not quiet:
            click.echo(f"{name}: {click.style('OK', fg='green')}, {counted(scan.records, 'record')}")
    if len(sources) > 1 and not quiet:
        verdict = f"{damaged or 'none'} damaged" + f", {unread} not read" * bool(unread)
        verdict += f", {others} of another kind" * bool(others)
        click.echo(f"{counted(len(sources), 'file')}, {verdict}; {counted(records, 'sound record')}.")
    sys.exit(DAMAGED if damaged or others else TROUBLE if unread else 0)
