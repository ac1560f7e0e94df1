"""``plait inspect``."""

from __future__ import annotations

import collections
import shutil
import sys
import textwrap
from typing import Any

import click

from plait._cli import messages
from plait._cli.census import Census, Samples
from plait._cli.snippet import python_for
from plait._cli.terminal import DAMAGED, counted, files_argument, json_text
from plait._core.errors import clip, printable
from plait._core.specs import dtype_name
from plait._formats.example.fields import KIND_DTYPES, Kind
from plait._formats.example.survey import KeyStats
from plait._inspect.content import preview
from plait._inspect.stages import table
from plait._storage.cache_folder import size_text
from plait._storage.data_file import find_files
from plait._storage.urls import shown

_KINDS = {"example": "Example", "sequence_example": "SequenceExample", "other": "not Examples", "empty": ""}


@click.command("inspect", short_help="Describe files, and give Python that parses them.")
@files_argument
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Read only the first N records, not all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(names: tuple[str, ...], count: int | None, as_json: bool) -> None:
    """Describe the records and each of their features, and give Python that parses them.

    Counts, kinds and lengths are of every record. What bytes hold is judged from a sample.
    """
    census = Census(find_files(names), count)
    for scan in census.scans:
        scan.require_records()
    report = _report(census, list(map(shown, names)))
    if as_json:
        click.echo(json_text(report, indent=2))
    else:
        _print(report, census)
    if report["damaged"]:
        sys.exit(DAMAGED)


def _report(census: Census, names: list[str]) -> dict[str, Any]:
    survey = census.survey
    kind = "other" if survey.is_foreign else "sequence_example" if survey.lists else "example"

    def describe(keys: dict[str, KeyStats], samples: dict[str, Samples], in_list: bool) -> dict[str, Any]:
        examples = survey.records - survey.foreign
        described = {key: _key(keys[key], samples.get(key, Samples()), examples, in_list) for key in sorted(keys)}
        return {} if survey.is_foreign else described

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
        "features": describe(survey.features, census.features, False),
        "feature_lists": describe(survey.lists, census.lists, True),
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


def _print(report: dict[str, Any], census: Census) -> None:
    # In a pipe, nothing is cut to fit a width that nobody has.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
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
            heading, _, body = _table(title, keys, samples, report["records"], width).partition("\n")
            click.echo(f"\n{click.style(heading, bold=True)}\n{body}")
    for note in _notes(report, census):
        click.secho("\n" + textwrap.fill(note, min(width, 100)), fg="yellow")
    if report["kind"] == "other" and census.first is not None:
        click.echo("\nThe first record:\n" + textwrap.indent("\n".join(messages.outline(census.first, 16)), "  "))
    click.echo(f"\n{click.style('# To read it in Python:', dim=True)}\n{report['python']}")


def _span(least: int | None, most: int | None) -> str:
    return "" if least is None else f"{least:,}" if least == most else f"{least:,}–{most:,}"


def _table(title: str, keys: dict[str, Any], samples: dict[str, Samples], records: int, width: int) -> str:
    lines = [[title, "kind", "steps", "length", "missing", "holds"]]
    for key, found in keys.items():
        share = found["missing"] / records
        lines.append([
            printable(key) or '""',
            " and ".join(found["kinds"]) or "none",
            _span(found.get("min_steps"), found.get("max_steps")),
            _span(found["min_length"], found["max_length"]),
            f"{found['missing']:,} "
            f"({'<1%' if share < 0.01 else '>99%' if 0.99 < share < 1 else f'{share:.0%}'})" if share else "0",
            samples[key].holds if key in samples else "",
        ])  # fmt: skip
    kept = [at for at in range(len(lines[0])) if any(line[at] for line in lines[1:])]
    right = [kept.index(at) for at in (2, 3, 4) if at in kept]
    lines = [[line[at] for at in kept] for line in lines]
    room = min(max(width - sum(max(map(len, column)) + 2 for column in zip(*lines, strict=True)), 12), 60)
    shown_samples = ["sample", *(clip(_sample(samples[key], room), room) if key in samples else "" for key in keys)]
    return table([[*line, sample] for line, sample in zip(lines, shown_samples, strict=True)], right)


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
