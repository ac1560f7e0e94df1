"""The page that ``plait view`` writes."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Sequence
from importlib import resources

from plait._cli.terminal import and_more
from plait._cli.tfrecord import messages
from plait._cli.tfrecord.records import Example, Record, decode
from plait._cli.web.figures import RecordView, Settings, text
from plait._core.system.progress import progress
from plait._core.values import object_array
from plait._inspect.content import BINARY, TEXT, content_of
from plait._storage.cache_folder import size_text

# Records are rows of a table if they have no figure, few keys and only short values.
_MOST_COLUMNS, _MOST_CELL = 40, 60
_MISSING = "<i>missing</i>"


def page(names: Sequence[str], start: int, records: Sequence[Record], settings: Settings) -> str:
    """The whole document. Its policy allows its own style sheet and embedded media, and nothing else."""
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'sha256-{digest}'; "
        "base-uri 'none'; form-action 'none'"
    )
    views = []
    with progress("Drawing", len(records), "records") as advance:
        for record in records:
            views.append(_view(record, settings))
            advance(1)
    keys = {key for view in views if view for key in view.keys}
    if unknown := sorted(settings.arrays.keys() - keys):
        raise ValueError(f"--array: none of these records has the key {unknown[0]!r}.")
    body = _table(start, views) or "\n".join(
        _card(start + at, record, view, len(names) > 1 and bool(record.file))
        for at, (record, view) in enumerate(zip(records, views, strict=True))
    )
    title, span = and_more(text(os.path.basename(names[0])), len(names)), _span(start, len(records))
    switches = "".join(
        f'<label><input type="checkbox" id="{name}" checked> {name}</label>'
        for name, mark in (("masks", 'class="over"'), ("boxes", 'class="boxes"'))
        if mark in body
    )
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{style}</style>\n</head>\n<body>\n"
        f"<header><h1>{title}</h1><span>{span}</span>{switches}</header>\n<main>\n{body}\n</main>\n</body>\n</html>\n"
    )


def _span(start: int, count: int) -> str:
    if count > 1:
        return f"Records {start:,} to {start + count - 1:,}"
    return f"Record {start:,}" if count else f"No records from {start:,} on"


def _view(record: Record, settings: Settings) -> RecordView | None:
    example = record.example or decode(record.data)
    if example is None and content_of(record.data) not in (BINARY, TEXT):
        example = Example({"record": object_array([record.data])}, {})
    return None if example is None else RecordView(example, settings)


def _table(start: int, views: Sequence[RecordView | None]) -> str | None:
    rows = [dict(view.facts) for view in views if view and not view.figures]
    keys = sorted({key for row in rows for key in row})
    long = any(len(value) > _MOST_CELL for row in rows for value in row.values())
    if len(rows) < max(len(views), 2) or not 0 < len(keys) <= _MOST_COLUMNS or long:
        return None
    head = "".join(f"<th>{text(key)}</th>" for key in keys)
    lines = "\n".join(
        f"<tr><th>{start + at:,}</th>{''.join(f'<td>{row.get(key, _MISSING)}</td>' for key in keys)}</tr>"
        for at, row in enumerate(rows)
    )
    return (
        f'<div class="sheet"><table>\n<thead><tr><th></th>{head}</tr></thead>\n<tbody>\n{lines}\n</tbody></table></div>'
    )


def _card(number: int, record: Record, view: RecordView | None, with_file: bool) -> str:
    about = [f"{os.path.basename(record.file)}, record {record.number:,}"] * with_file
    about += [size_text(len(record.data))] * (record.example is None)
    if view is None:
        about.append("not an Example")
        body = "<pre>" + "\n".join(map(text, messages.outline(record.data, 60))) + "</pre>"
    else:
        figures = "".join(figure.html() for figure in view.figures)
        facts = "".join(f"<dt>{text(key)}</dt><dd>{value}</dd>" for key, value in view.facts)
        body = f'<div class="figures">{figures}</div>' * bool(figures) + f"<dl>{facts}</dl>" * bool(facts)
    return (
        f'<article><h2>{number:,} <span>{text(" · ".join(about))}</span></h2><div class="body">{body}</div></article>'
    )
