"""What ``plait inspect`` says of a dataset's columns, and of a TFDS folder."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

import plait
from plait._cli.sources.columns import Column, Columns
from plait._cli.sources.data import Data
from plait._cli.sources.formats import FOLDER, TFDS, TOKENS
from plait._cli.sources.values import names_of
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
from plait._core import structure
from plait._core.errors import clip, printable
from plait._core.specs import dtype_name
from plait._formats.tfds.info import read_info
from plait._inspect.content import preview
from plait._storage.urls import shown

_MOST_CLASSES = 10


def bare_name(data: Data) -> str:
    """What to call an element that is one leaf, and so has no key."""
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
    if not columns:
        return
    lines = [["column", "type", "shape", "missing", "holds", "sample"]]
    for name, column in columns.items():
        missing = share_text(column["missing"], count) if "missing" in column else ""
        details = [missing, ", ".join(column.get("holds", ())), column.get("sample") or ""]
        lines.append([printable(name) or '""', column["dtype"], str(column["shape"]), *details])
    lines = filled_columns(lines)
    if lines[0][-1] == "sample":
        room = room_beside([line[:-1] for line in lines])
        lines = [[*line[:-1], clip(line[-1], room)] for line in lines]
    print_table(lines, right=("missing",))


def print_report(data: Data, report: dict[str, Any]) -> None:
    names = [file["path"] for file in report["files"]] or [shown(data.names[0])]
    print_heading(
        names,
        "the first " * (not report["complete"]) + counted(report["records"], data.format.noun),
        data.format.title,
        "" if report["bytes"] is None else total_size(report["bytes"], len(names)),
    )
    if classes := report.get("classes"):
        listed = ", ".join([*map(printable, classes[:_MOST_CLASSES]), *["…"] * (len(classes) > _MOST_CLASSES)])
        click.echo(f"{len(classes):,} class{'es' * (len(classes) != 1)}: {listed}")
    _print_columns(report["columns"], report["records"])
    notes = ["The code below fits what was read; the rest may differ."] * (not report["complete"])
    if length := data.arguments.get("length"):
        notes.append(
            f"The files list no documents, so a row is {counted(length, 'token')}. Change length, or pass eos."
        )
    print_notes(notes)


def print_tfds(report: dict[str, Any]) -> None:
    splits = ", ".join(f"{printable(split)} ({count:,})" for split, count in report["splits"].items())
    click.echo(f"\nA TFDS dataset, with the splits {splits}. TFDSDataset gives:")
    _print_columns(report["columns"], 0)
