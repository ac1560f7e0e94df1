"""What ``plait inspect`` says of a dataset's columns, and of a TFDS folder."""

from __future__ import annotations

import textwrap
from typing import Any

import click
import numpy as np

import plait
from plait._cli.sources.columns import Column, Columns
from plait._cli.sources.data import Data
from plait._cli.sources.formats import FOLDER, TFDS, TOKENS
from plait._cli.sources.values import names_of
from plait._cli.terminal import counted, print_table, share_text, terminal_width
from plait._core import structure
from plait._core.errors import clip, printable
from plait._core.specs import dtype_name
from plait._formats.tfds.info import read_info
from plait._inspect.content import preview
from plait._storage.cache_folder import size_text
from plait._storage.urls import shown

_MOST_CLASSES = 10


def bare_name(data: Data) -> str:
    return "tokens" if data.format is TOKENS else "record"


def _column(column: Column) -> dict[str, Any]:
    contents, values = column.contents, column.flat
    first = next((value for value in values if not isinstance(value, np.ndarray) or value.size), None)
    return {
        "dtype": dtype_name(column.spec.dtype),
        "shape": column.spec.shape,
        "missing": column.missing,
        "holds": [str(*contents)] if len(contents) == 1 else sorted({content.kind for content in contents}),
        "sample": None if first is None else preview(first, 60),
    }


def describe(data: Data, limit: int | None) -> dict[str, Any]:
    with data.explaining():
        found = Columns(data, limit)
    names = names_of([column.path for column in found.columns], bare_name(data))
    return {
        "format": data.format.key,
        "records": found.count,
        "bytes": sum(file.size for file in data.files) if data.files else None,
        "complete": found.complete,
        "files": [{"path": file.name, "bytes": file.size} for file in data.files],
        **({"classes": plait.io.list_classes(data.names[0])} if data.format is FOLDER else {}),
        "columns": dict(zip(names, map(_column, found.columns), strict=True)),
        "python": found.python(),
    }


def describe_tfds(folder: str) -> dict[str, Any]:
    splits = {name: sum(split.lengths) for name, split in read_info(folder, None).splits.items()}
    if not any(splits.values()):
        raise ValueError(f"{shown(folder)} lists no split that has records.")
    first = Data(TFDS, [folder], ("train" if splits.get("train") else next(filter(splits.get, splits)),))
    return {
        "splits": splits,
        "columns": {
            "/".join(path): {"dtype": dtype_name(spec.dtype), "shape": spec.shape}
            for path, spec in structure.leaves(first.dataset.element_spec)
        },
        "python": f"import plait\n\nds = {first.source()}",
    }


def _print_columns(columns: dict[str, Any], count: int) -> None:
    lines = [["column", "type", "shape", "missing", "holds", "sample"]]
    for name, column in columns.items():
        missing = share_text(column["missing"], count) if "missing" in column else ""
        details = [missing, ", ".join(column.get("holds", ())), column.get("sample") or ""]
        lines.append([printable(name) or '""', column["dtype"], str(column["shape"]), *details])
    kept = [at for at in range(len(lines[0])) if any(line[at] for line in lines[1:])]
    lines = [[line[at] for at in kept] for line in lines]
    if columns and kept[-1] == 5:
        used = sum(max(map(len, cells)) + 2 for cells in list(zip(*lines, strict=True))[:-1])
        lines = [[*line[:-1], clip(line[-1], max(terminal_width() - used, 12))] for line in lines]
    if columns:
        print_table(lines, [kept.index(3)] if 3 in kept else [])


def print_report(data: Data, report: dict[str, Any]) -> None:
    names = [file["path"] for file in report["files"]] or [shown(data.names[0])]
    click.secho(printable(names[0]) + f" and {len(names) - 1:,} more" * (len(names) > 1), bold=True)
    facts = ["the first " * (not report["complete"]) + counted(report["records"], data.format.noun), data.format.title]
    if report["bytes"] is not None:
        facts.append(size_text(report["bytes"]) + f" in {len(names):,} files" * (len(names) > 1))
    click.echo(", ".join(facts))
    if classes := report.get("classes"):
        listed = ", ".join([*map(printable, classes[:_MOST_CLASSES]), *["…"] * (len(classes) > _MOST_CLASSES)])
        click.echo(f"{len(classes):,} class{'es' * (len(classes) != 1)}: {listed}")
    _print_columns(report["columns"], report["records"])
    notes = ["The code below fits what was read; the rest may differ."] * (not report["complete"])
    if length := data.arguments.get("length"):
        notes.append(
            f"The files list no documents, so a row is {counted(length, 'token')}. Change length, or pass eos."
        )
    for note in notes:
        click.secho("\n" + textwrap.fill(note, min(terminal_width(), 100)), fg="yellow")


def print_tfds(report: dict[str, Any]) -> None:
    splits = ", ".join(f"{printable(split)} ({count:,})" for split, count in report["splits"].items())
    click.echo(f"\nA TFDS dataset, with the splits {splits}. TFDSDataset gives:")
    _print_columns(report["columns"], 0)
