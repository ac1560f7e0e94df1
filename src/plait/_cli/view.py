"""``plait view``."""

from __future__ import annotations

import re

import click
import numpy as np

from plait._cli.sources.recognise import recognise
from plait._cli.sources.report import bare_name
from plait._cli.sources.values import as_record
from plait._cli.terminal import check_output, count_option, counted, files_argument, start_option
from plait._cli.tfrecord.records import records_from
from plait._cli.web.figures import ArrayForm, Settings
from plait._cli.web.page import page
from plait._core.errors import printable
from plait._storage.atomic import AtomicFile
from plait._storage.cache_folder import size_text
from plait._storage.urls import shown


def _array_form(dtype: str, shape: str) -> ArrayForm:
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|bool", dtype):
        raise click.BadParameter(f"{dtype!r} is not a dtype such as uint8 or float32.", param_hint="--array")
    if not re.fullmatch(r"(-1|\d+)([,x](-1|\d+))*", shape) or shape.count("-") > 1:
        raise click.BadParameter(f"{shape!r} is not a shape such as 64,64,3 or -1,2.", param_hint="--array")
    return ArrayForm(np.dtype(dtype), tuple(map(int, re.split("[,x]", shape))))


@click.command("view", short_help="Write a web page of records, with pictures and sound.")
@files_argument
@click.option("-o", "--output", required=True, metavar="PAGE", help="The HTML file to write.")
@count_option(20)
@start_option
@click.option(
    "--array",
    nargs=3,
    multiple=True,
    metavar="KEY DTYPE SHAPE",
    help="Read a feature's bytes or numbers as this array rather than guess, as in: --array image uint8 64,96,3",
)
@click.option(
    "--sample-rate",
    type=click.IntRange(3000, 384_000),
    metavar="HZ",
    help="The rate at which arrays are played. By default it is the record's own sample_rate, or 16000.",
)
def command(
    names: tuple[str, ...],
    output: str,
    count: int,
    start: int,
    array: tuple[tuple[str, str, str], ...],
    sample_rate: int | None,
) -> None:
    """Write one self-contained page of records: pictures with their masks and boxes, sound, and plots of arrays.

    The page has no scripts and loads nothing, so it is safe to open and to send.
    """
    settings = Settings({key: _array_form(dtype, shape) for key, dtype, shape in array}, sample_rate)
    found = recognise(names)
    data = found.data
    sources = found.files
    check_output(output, sources)
    with AtomicFile(output) as target:
        if data:
            elements = enumerate(data.elements(start, count), start)
            records = [as_record(element, number, bare_name(data)) for number, element in elements]
        else:
            records = list(records_from(sources, start, count))
        titles = [source.name for source in sources] or [shown(names[0]).rstrip("/")]
        size = target.file.write(page(titles, start, records, settings).encode())
    wrote = counted(len(records), data.format.noun if data else "record")
    click.echo(f"Wrote {wrote} to {printable(output)} ({size_text(size)}).")
