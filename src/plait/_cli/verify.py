"""``plait verify``."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Iterator

import click

from plait._cli.sources.checks import Verdict, check_file, check_media
from plait._cli.sources.data import Data
from plait._cli.sources.formats import FOLDER
from plait._cli.sources.recognise import recognise
from plait._cli.sources.tfds import Shards
from plait._cli.terminal import DAMAGED, TROUBLE, complain, counted, damage_line, files_argument
from plait._cli.tfrecord.scanning import Scan, bytes_bar
from plait._core.errors import DataLossError, printable
from plait._formats.tfrecord.reading import FOREIGN
from plait._storage.data_file import DataFile
from plait._storage.urls import shown

_OK, _DAMAGED = click.style("OK", fg="green"), click.style("DAMAGED", fg="red", bold=True)


@click.command("verify", short_help="Check every checksum, and list the damage.")
@files_argument
@click.option("-q", "--quiet", is_flag=True, help="Print only the damage.")
def command(names: tuple[str, ...], quiet: bool) -> None:
    """Read everything, check every checksum, and list the damage. The exit code is 1 if there is any.

    In a compressed file, offsets count the inflated bytes. In a folder of media, each file is decoded.
    """
    every = [recognise([name]) for name in names]
    sources = [found.files for found in every]
    tally, seen = _Tally(quiet), set[DataFile]()
    for found, files in zip(every, sources, strict=True):
        shards, noun = None, found.data.format.noun if found.data else "record"
        if found.data and found.data.format is FOLDER:
            tally.media(found.data)
        if found.tfds:
            with tally.going_on():
                shards = Shards(found.tfds)
        for file in files:
            # A shell's pattern names both files of a Megatron pair.
            if found.data and file in seen:
                continue
            seen.add(file)
            tally.files += 1
            with tally.going_on():
                verdict = check_file(found.data, file) if found.data else _check_records(file)
                if shards and not verdict.damage and (error := shards.disagreement(file, verdict.sound or 0)):
                    verdict = Verdict(file.name, None, [error.reason])
                tally.add(verdict, noun)
        for error in shards.missing(files) if shards else ():
            tally.files += 1
            tally.add(Verdict(error.path or "", None, [error.reason]), noun)
    if tally.files > 1 and not quiet:
        click.echo(tally.summary())
    sys.exit(DAMAGED if tally.damaged or tally.foreign else TROUBLE if tally.unread else 0)


def _check_records(source: DataFile) -> Verdict:
    with bytes_bar(f"Verifying {source.name}", [source]) as advance:
        for _ in (scan := Scan(source, advance)):
            pass
    if scan.damage and not scan.records and scan.damage[0].reason.startswith(FOREIGN):
        return Verdict(source.name, None, [scan.damage[0].reason])
    return Verdict(source.name, scan.records, [damage_line(damage).lstrip() for damage in scan.damage])


class _Tally:
    """Prints what is found of each file, and counts it."""

    def __init__(self, quiet: bool) -> None:
        self.files = self.damaged = self.unread = self.foreign = 0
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
        name, sound, damage = printable(verdict.name), verdict.sound, list(map(printable, verdict.damage))
        if damage and damage[0].startswith(FOREIGN) and sound is None:
            self.foreign += 1
            click.echo(f"{name}: {damage[0]}")
            return
        self._sound[noun] += sound or 0
        if damage:
            self.damaged += 1
            extent = "" if sound is None else f" in {counted(len(damage), 'place')}, {counted(sound, f'sound {noun}')}"
            click.echo("\n  ".join([f"{name}: {_DAMAGED}{extent}", *damage]))
        elif not self._quiet:
            click.echo(f"{name}: {_OK}, {counted(sound or 0, noun)}")

    def media(self, data: Data) -> None:
        """Lists only the damaged files of a folder, since the others are too many."""
        files, damaged = self.files, self.damaged
        for verdict in check_media(data):
            self.files += 1
            if verdict.damage:
                self.add(verdict, "file")
        if self.damaged == damaged:
            self.add(Verdict(shown(data.names[0]), self.files - files), "file")
        else:
            self._sound["file"] += self.files - files - (self.damaged - damaged)

    def summary(self) -> str:
        verdict = f"{self.damaged or 'none'} damaged" + f", {self.unread} not read" * bool(self.unread)
        verdict += f", {self.foreign} of another kind" * bool(self.foreign)
        sound = ", ".join(counted(count, f"sound {noun}") for noun, count in (self._sound or {"record": 0}).items())
        return f"{counted(self.files, 'file')}, {verdict}; {sound}."
