"""What ``plait inspect`` says of TFRecord files."""

from __future__ import annotations

import collections
import textwrap
from typing import Any

import click

from plait._cli.terminal import (
    counted,
    filled_columns,
    print_heading,
    print_notes,
    print_table,
    room_beside,
    share_text,
    total_size,
)
from plait._cli.tfrecord import messages
from plait._cli.tfrecord.census import Census, Samples
from plait._cli.tfrecord.snippet import python_for
from plait._core.errors import clip, printable
from plait._core.specs import dtype_name
from plait._formats.example.fields import KIND_DTYPES, Kind
from plait._formats.example.survey import KeyStats
from plait._inspect.content import preview

_KINDS = {"example": "Example", "sequence_example": "SequenceExample", "other": "not Examples", "empty": ""}


def describe_records(census: Census, names: list[str]) -> dict[str, Any]:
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


def print_records(census: Census, report: dict[str, Any]) -> None:
    ways = collections.Counter(file["compression"] or "not compressed" for file in report["files"])
    print_heading(
        [source.name for source in census.sources],
        "the first " * (not report["complete"]) + counted(report["records"], "record"),
        _KINDS[report["kind"]],
        total_size(report["bytes"], len(census.sources)),
        *(f"{files:,} {way}" if len(ways) > 1 else way for way, files in ways.items()),
    )
    for title, keys, samples in (
        ("feature", report["features"], census.features),
        ("feature list", report["feature_lists"], census.lists),
    ):
        if keys:
            _print_keys(title, keys, samples, report["records"])
    print_notes(_notes(report, census))
    if report["kind"] == "other" and census.first is not None:
        click.echo("\nThe first record:\n" + textwrap.indent("\n".join(messages.outline(census.first, 16)), "  "))


def _span(least: int | None, most: int | None) -> str:
    return "" if least is None else f"{least:,}" if least == most else f"{least:,}–{most:,}"


def _print_keys(title: str, keys: dict[str, Any], samples: dict[str, Samples], records: int) -> None:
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
    lines = filled_columns(lines)
    room = min(room_beside(lines), 60)
    last = ["sample", *(clip(_sample(samples[key], room), room) if key in samples else "" for key in keys)]
    print_table([[*line, cell] for line, cell in zip(lines, last, strict=True)], right=("steps", "length", "missing"))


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
