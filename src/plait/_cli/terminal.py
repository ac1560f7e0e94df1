"""What the commands share: their arguments, their exit codes and their way of writing."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from plait._core.errors import printable
from plait._formats.tfrecord.verify import Damage
from plait._inspect.stages import table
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


def terminal_width() -> int:
    # In a pipe, nothing is cut to fit a width that nobody has.
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 160


def print_table(lines: Sequence[Sequence[str]], right: list[int]) -> None:
    """After an empty line, with a bold heading."""
    heading, _, body = table(lines, right).partition("\n")
    click.echo(f"\n{click.style(heading, bold=True)}\n{body}")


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
