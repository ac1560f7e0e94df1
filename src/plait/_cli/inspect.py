"""``plait inspect``."""

from __future__ import annotations

import collections
import functools
import sys
import textwrap
from typing import Any

import click

from plait._cli import messages
from plait._cli.census import Census, Samples
from plait._cli.snippet import python_for
from plait._cli.sources.recognise import recognise
from plait._cli.sources.report import describe, describe_tfds, print_report, print_tfds
from plait._cli.sources.tfds import Shards, counts_of
from plait._cli.terminal import (
    DAMAGED,
    complain,
    counted,
    files_argument,
    json_text,
    print_table,
    share_text,
    terminal_width,
)
from plait._core.errors import DataLossError, clip, printable
from plait._core.specs import dtype_name
from plait._formats.example.fields import KIND_DTYPES, Kind
from plait._formats.example.survey import KeyStats
from plait._inspect.content import preview
from plait._storage.cache_folder import size_text
from plait._storage.urls import shown

_KINDS = {"example": "Example", "sequence_example": "SequenceExample", "other": "not Examples", "empty": ""}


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
        report, show = _report(census, list(map(shown, found.names))), functools.partial(_print, census)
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


def _report(census: Census, names: list[str]) -> dict[str, Any]:
    survey = census.survey
    kind = "other" if survey.is_foreign else "sequence_example" if survey.lists else "example"

    def described(keys: dict[str, KeyStats], samples: dict[str, Samples], in_list: bool) -> dict[str, Any]:
        examples = survey.records - survey.foreign
        found = {key: _key(keys[key], samples.get(key, Samples()), examples, in_list) for key in sorted(keys)}
        return {} if survey.is_foreign else found

    return {
        "records": survey.records,
        "bytes": sum(source.size for source in census.sources),
        "complete": census.complete,
        "damaged": sum(len(scan.damage) for scan in census.scans),
        "kind": kind if survey.records else "empty",
        "other_records": survey.records if survey.is_foreign else survey.foreign,
        "files": [
            {
                "path": scan.source.name,
                "bytes": scan.source.size,
                "compression": scan.compression or None,
                "records": scan.records,
                "damaged": len(scan.damage),
            }
            for scan in census.scans
        ],
        "features": described(survey.features, census.features, False),
        "feature_lists": described(survey.lists, census.lists, True),
        "python": python_for(names, census),
    }


def _key(stats: KeyStats, samples: Samples, records: int, in_list: bool) -> dict[str, Any]:
    present = stats.records if in_list else stats.records - stats.kinds[Kind.NONE]
    least, most = stats.lengths if stats.typed else (None, None)
    return {
        "kinds": [dtype_name(KIND_DTYPES[kind]) for kind in stats.typed],
        "missing": max(records - present, 0),
        "min_length": least,
        "max_length": most,
        **({"min_steps": stats.steps[0], "max_steps": stats.steps[1]} if in_list else {}),
        "holds": samples.kinds,
        "sample": None if samples.first is None else _sample(samples, 80),
    }


def _sample(samples: Samples, width: int) -> str:
    values = samples.first
    return "" if values is None else preview(values[0] if len(values) == 1 else values, width)


def _print(census: Census, report: dict[str, Any]) -> None:
    width = terminal_width()
    sources = census.sources
    click.secho(printable(sources[0].name) + f" and {len(sources) - 1:,} more" * (len(sources) > 1), bold=True)
    ways = collections.Counter(file["compression"] or "not compressed" for file in report["files"])
    facts = [
        "the first " * (not report["complete"]) + counted(report["records"], "record"),
        _KINDS[report["kind"]],
        size_text(report["bytes"]) + f" in {len(sources):,} files" * (len(sources) > 1),
        *(f"{files:,} {way}" if len(ways) > 1 else way for way, files in ways.items()),
    ]
    click.echo(", ".join(filter(None, facts)))
    for title, keys, samples in (
        ("feature", report["features"], census.features),
        ("feature list", report["feature_lists"], census.lists),
    ):
        if keys:
            _print_keys(title, keys, samples, report["records"], width)
    for note in _notes(report, census):
        click.secho("\n" + textwrap.fill(note, min(width, 100)), fg="yellow")
    if report["kind"] == "other" and census.first is not None:
        click.echo("\nThe first record:\n" + textwrap.indent("\n".join(messages.outline(census.first, 16)), "  "))


def _span(least: int | None, most: int | None) -> str:
    return "" if least is None else f"{least:,}" if least == most else f"{least:,}–{most:,}"


def _print_keys(title: str, keys: dict[str, Any], samples: dict[str, Samples], records: int, width: int) -> None:
    lines = [[title, "kind", "steps", "length", "missing", "holds"]]
    for key, found in keys.items():
        lines.append([
            printable(key) or '""',
            " and ".join(found["kinds"]) or "none",
            _span(found.get("min_steps"), found.get("max_steps")),
            _span(found["min_length"], found["max_length"]),
            share_text(found["missing"], records),
            samples[key].holds if key in samples else "",
        ])  # fmt: skip
    kept = [at for at in range(len(lines[0])) if any(line[at] for line in lines[1:])]
    right = [kept.index(at) for at in (2, 3, 4) if at in kept]
    lines = [[line[at] for at in kept] for line in lines]
    room = min(max(width - sum(max(map(len, column)) + 2 for column in zip(*lines, strict=True)), 12), 60)
    shown_samples = ["sample", *(clip(_sample(samples[key], room), room) if key in samples else "" for key in keys)]
    print_table([[*line, sample] for line, sample in zip(lines, shown_samples, strict=True)], right)


def _notes(report: dict[str, Any], census: Census) -> list[str]:
    notes = []
    if report["kind"] == "other" and census.first is not None:
        notes.append(
            "The records are not Examples or SequenceExamples, so parse cannot read them. They look like "
            f"{messages.guess(census.first)}."
        )
    elif report["other_records"]:
        notes.append(
            f"Not an Example: {counted(report['other_records'], 'record')}, of which the first is record "
            f"{census.survey.first_foreign:,}."
        )
    if any(len(found["kinds"]) != 1 for keys in ("features", "feature_lists") for found in report[keys].values()):
        notes.append("A key that has no kind, or more than one, fits no spec and is left out below.")
    if report["damaged"]:
        notes.append(
            f"Damaged in {counted(report['damaged'], 'place')}; only the sound records are counted. plait "
            "verify lists the damage, and plait repair leaves it out."
        )
    if not report["complete"]:
        notes.append("The spec below fits the records that were read; later ones may differ.")
    return notes
