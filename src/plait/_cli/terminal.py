"""What the commands share: their arguments, their exit codes and their way of writing."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar

import click

from plait._core.errors import printable
from plait._formats.tfrecord.verify import Damage
from plait._inspect.stages import table
from plait._storage.cache_folder import size_text
from plait._storage.data_file import DataFile

DAMAGED, TROUBLE = 1, 2
_Command = TypeVar("_Command", bound=Callable[..., Any])

files_argument = click.argument("names", metavar="FILES...", nargs=-1, required=True)
start_option = click.option(
    "-s",
    "--start",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The first record, counted from 0 through all the files.",
)


def count_option(default: int) -> Callable[[_Command], _Command]:
    return click.option(
        "-n",
        "--count",
        type=click.IntRange(0),
        default=default,
        show_default=True,
        metavar="N",
        help="How many records.",
    )


def counted(count: int, noun: str) -> str:
    """Such as ``1,200 records``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share_text(count: int, whole: int) -> str:
    """Such as ``50 (10%)``."""
    if not count:
        return "0"
    share = count / whole
    return f"{count:,} ({'<1%' if share < 0.01 else '>99%' if 0.99 < share < 1 else f'{share:.0%}'})"


def total_size(size: int, files: int) -> str:
    """Such as ``6.16 MB in 2 files``."""
    return size_text(size) + f" in {files:,} files" * (files > 1)


def and_more(first: str, count: int) -> str:
    """Stands for `count` names, as in ``a.tar and 3 more``."""
    return first + f" and {count - 1:,} more" * (count > 1)


def _terminal_width() -> int:
    # A pipe has no width, so it gets a generous one.
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 160


def print_heading(names: Sequence[str], *facts: str) -> None:
    """The files in bold, and under them the facts that are not empty."""
    click.secho(and_more(printable(names[0]), len(names)), bold=True)
    click.echo(", ".join(filter(None, facts)))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.secho("\n" + textwrap.fill(note, min(_terminal_width(), 100)), fg="yellow")


def filled_columns(lines: Sequence[Sequence[str]]) -> list[list[str]]:
    """The table without the columns that have nothing under their heading."""
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*columns, strict=True)]


def room_beside(lines: Sequence[Sequence[str]]) -> int:
    """How wide one more column of this table may be."""
    return max(_terminal_width() - sum(max(map(len, column)) + 2 for column in zip(*lines, strict=True)), 12)


def print_table(lines: Sequence[Sequence[str]], right: Container[str]) -> None:
    """After an empty line, with bold headings. The columns whose headings are in `right` are set flush right."""
    headings, _, body = table(lines, [at for at, heading in enumerate(lines[0]) if heading in right]).partition("\n")
    click.echo(f"\n{click.style(headings, bold=True)}\n{body}")


def damage_line(damage: Damage) -> str:
    size = f", {counted(damage.size, 'byte')}" * bool(damage.size)
    return f"  record {damage.record} (offset {damage.offset}{size}): {printable(damage.reason)}"


def complain(message: str, level: str = "Error") -> None:
    click.echo(f"{level}: {printable(message)}", err=True)


def json_text(value: Any, indent: int | None = None) -> bytes:
    """JSON in UTF-8, with every character that could drive a terminal escaped."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    if not text.isprintable():
        text = re.sub(r"[^ -~\n]", lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text)
    return text.encode()


def check_output(path: str, sources: Sequence[DataFile]) -> None:
    """Refuses to write over an input, by whatever name or link, or anywhere but in a local file."""
    if "://" in path:
        raise click.UsageError("The output must be a local file. Write it here, then upload it.")
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise click.UsageError(f"{printable(path)} is not a regular file. Give the name of a file to write.")
    if any(os.path.exists(source.path) and os.path.samefile(path, source.path) for source in sources):
        raise click.UsageError(f"{printable(path)} is an input, and inputs are never changed. Give another name.")
