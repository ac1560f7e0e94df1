"""``plait inspect``."""

from __future__ import annotations

import functools
import sys

import click

from plait._cli.sources.recognise import recognise
from plait._cli.sources.report import describe, describe_tfds, print_report, print_tfds
from plait._cli.sources.tfds import Shards, counts_of
from plait._cli.terminal import DAMAGED, complain, files_argument, json_text
from plait._cli.tfrecord.census import Census
from plait._cli.tfrecord.report import describe_records, print_records
from plait._core.errors import DataLossError
from plait._storage.urls import shown


@click.command("inspect", short_help="Describe files, and give Python that reads them.")
@files_argument
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Read only the first N records, not all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(names: tuple[str, ...], count: int | None, as_json: bool) -> None:
    """Describe the format and each feature or column, and give Python that reads them.

    Counts, kinds and lengths are of every record. What bytes hold is judged from a sample.
    """
    found = recognise(names)
    if found.data:
        report, show = describe(found.data, count), functools.partial(print_report, found.data)
    else:
        census = Census(found.files, count)
        for scan in census.scans:
            scan.require_records()
        report = describe_records(census, list(map(shown, found.names)))
        show = functools.partial(print_records, census)
    if found.tfds and not report.get("damaged"):
        try:
            read = report["files"] if report["complete"] else report["files"][:-1]
            counts = counts_of(found.data.dataset) if found.data else [file["records"] for file in read]
            Shards(found.tfds).require(found.files, counts)
            report["tfds"] = describe_tfds(found.tfds)
        except (ValueError, DataLossError, FileNotFoundError) as error:
            complain(f"TFDSDataset cannot read the folder, so only its records are described. {error}", "Warning")
    if as_json:
        click.echo(json_text(report, indent=2))
    else:
        show(report)
        if "tfds" in report:
            print_tfds(report["tfds"])
        click.echo(f"\n{click.style('# To read it in Python:', dim=True)}\n{report.get('tfds', report)['python']}")
    if report.get("damaged"):
        sys.exit(DAMAGED)
