"""``plait verify``."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Iterator

import click

from plait._cli.scanning import Scan, bytes_bar
from plait._cli.sources.checks import Verdict, check_file, check_media, open_splits
from plait._cli.sources.data import Data
from plait._cli.sources.formats import FOLDER
from plait._cli.sources.recognise import recognise
from plait._cli.terminal import DAMAGED, TROUBLE, complain, counted, damage_line, files_argument
from plait._core.errors import DataLossError, printable
from plait._formats.tfrecord.reading import FOREIGN
from plait._storage.data_file import DataFile, find_files
from plait._storage.urls import shown

_OK, _DAMAGED = click.style("OK", fg="green"), click.style("DAMAGED", fg="red", bold=True)


@click.command("verify", short_help="Check every checksum, and list the damage.")
@files_argument
@click.option("-q", "--quiet", is_flag=True, help="Print only the damage.")
def command(names: tuple[str, ...], quiet: bool) -> None:
    """Read everything, check every checksum, and list the damage. The exit code is 1 if there is any.

    Of a TFRecord file each damaged place is listed, and of any other the first. In a compressed file, offsets count
    the inflated bytes. In a folder of media, each picture and sound is decoded.
    """
    every = [recognise([name]) for name in names]
    sources = [found.data.files if found.data else find_files(found.names) for found in every]
    tally, seen = _Tally(quiet), set[DataFile]()
    for found, files in zip(every, sources, strict=True):
        damaged = tally.damaged
        if found.data and found.data.format is FOLDER:
            tally.media(found.data)
        for file in files:
            # A shell's pattern names both files of a Megatron pair.
            if found.data and file in seen:
                continue
            seen.add(file)
            tally.files += 1
            with tally.going_on():
                if found.data:
                    tally.add(check_file(found.data, file), found.data.format.noun)
                else:
                    tally.records(file)
        if found.tfds and tally.damaged == damaged:
            with tally.going_on():
                open_splits(found.tfds)
    if tally.files > 1 and not quiet:
        click.echo(tally.summary())
    sys.exit(DAMAGED if tally.damaged or tally.others else TROUBLE if tally.unread else 0)


class _Tally:
    """Prints what is found of each file, and counts it."""

    def __init__(self, quiet: bool) -> None:
        self.files = self.damaged = self.unread = self.others = 0
        self._quiet, self._sound = quiet, collections.Counter[str]()

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except (DataLossError, OSError, ValueError) as error:
            complain(str(error))
            lost = isinstance(error, DataLossError)
            self.damaged, self.unread = self.damaged + lost, self.unread + (not lost)

    def add(self, verdict: Verdict, noun: str) -> None:
        self._sound[noun] += verdict.sound
        if verdict.damage is not None:
            self.damaged += 1
            click.echo(f"{printable(verdict.name)}: {_DAMAGED}\n  {printable(verdict.damage)}")
        elif not self._quiet:
            click.echo(f"{printable(verdict.name)}: {_OK}, {counted(verdict.sound, noun)}")

    def media(self, data: Data) -> None:
        """The sound files are too many to list."""
        files, damaged = self.files, self.damaged
        for verdict in check_media(data):
            self.files += 1
            if verdict.damage is not None:
                self.add(verdict, "file")
        if self.damaged == damaged:
            self.add(Verdict(shown(data.names[0]), self.files - files), "file")
        else:
            self._sound["file"] += self.files - files - (self.damaged - damaged)

    def records(self, source: DataFile) -> None:
        with bytes_bar(f"Verifying {source.name}", [source]) as advance:
            for _ in (scan := Scan(source, advance)):
                pass
        name = printable(source.name)
        if not scan.damage:
            self.add(Verdict(source.name, scan.records), "record")
        elif not scan.records and scan.damage[0].reason.startswith(FOREIGN):
            click.echo(f"{name}: {printable(scan.damage[0].reason)}")
            self.others += 1
        else:
            self.damaged += 1
            self._sound["record"] += scan.records
            places, sound = counted(len(scan.damage), "place"), counted(scan.records, "sound record")
            click.echo(f"{name}: {_DAMAGED} in {places}, {sound}")
            click.echo("\n".join(map(damage_line, scan.damage)))

    def summary(self) -> str:
        verdict = f"{self.damaged or 'none'} damaged" + f", {self.unread} not read" * bool(self.unread)
        verdict += f", {self.others} of another kind" * bool(self.others)
        sound = ", ".join(counted(count, f"sound {noun}") for noun, count in (self._sound or {"record": 0}).items())
        return f"{counted(self.files, 'file')}, {verdict}; {sound}."
