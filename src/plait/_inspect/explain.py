"""What a pipeline is: `explain`, and the plain and notebook reprs.

The reprs show only what is known already or costs nothing. `text` also works out lengths and specs.
"""

from __future__ import annotations

from typing import Any

from plait._core import structure
from plait._core.errors import clip, printable
from plait._core.faults import suppress
from plait._core.node import INFINITE, UNKNOWN, Node
from plait._core.specs import RaggedSpec, dtype_name
from plait._core.traits import Epoch, Fusion, Values, Work
from plait._inspect.stages import Row, key_text, label, rows, table

_HEADINGS = ("stage", "length", "code", "access", "resume", "element")
_NOT_YET = "?"
_PADDING = "padding:2px 8px"


def summary(node: Node) -> str:
    """One line, such as ``<Dataset range → batch: length 3, element int64[?]>``."""
    names, part = [node.name], node
    while len(part.inputs) == 1 and len(names) < 8:
        part = part.inputs[0]
        names.append(part.name)
    start = f"({len(part.inputs)} inputs) → " if len(part.inputs) > 1 else "… → " * len(part.inputs)
    length, spec = _length(node), _spec(node, 120)
    facts = [f"length {length}"] * (length != _NOT_YET) + [f"element {spec}"] * (spec != _NOT_YET)
    return f"<Dataset {start}{' → '.join(reversed(names))}{': ' * bool(facts)}{', '.join(facts)}>"


def text(node: Node) -> str:
    """The table of stages. It may index files and make a few elements, as `len` and `element_spec` do."""
    stages = rows(node)
    problems = _work_out(node)
    notes = [f"Element: {_spec(node, 2000)}"] * (_spec(node, 2000) != _spec(node, 60))
    notes += [f"One native job: {job}." for job in _jobs(node)]
    notes += dict.fromkeys(note for row in stages for note in row.node.notes())
    return "\n".join([table([_HEADINGS, *_cells(stages, 60)], right=[1]), "", *notes, _resume_note(stages), *problems])


def html(node: Node) -> str:
    """The table of stages for a notebook."""
    from html import escape

    stages = rows(node)
    cells = _cells(stages, 300)
    fixed = "white-space:pre;font-family:monospace;text-align:left"
    plain = "white-space:nowrap;text-align:left"
    styles = (
        fixed,
        "white-space:nowrap;text-align:right",
        plain,
        plain,
        plain,
        "font-family:monospace;text-align:left",
    )
    head = "".join(f'<th style="text-align:left;{_PADDING}">{heading}</th>' for heading in _HEADINGS)
    body = "".join(
        "<tr>"
        + "".join(f'<td style="{s};{_PADDING}">{escape(cell)}</td>' for s, cell in zip(styles, line, strict=True))
        + "</tr>"
        for line in cells
    )
    note = _resume_note(stages)
    if any(_NOT_YET in (line[1], line[5]) for line in cells):
        note += f" A lone {_NOT_YET} needs the data; explain() works it out."
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p><small>{escape(note)}</small></p>"


def _inputs_first(root: Node) -> list[Node]:
    order: dict[Node, None] = {}
    stack = [root]
    while stack:
        if waiting := [part for part in stack[-1].inputs if part not in order]:
            stack += waiting
        else:
            order[stack.pop()] = None
    return list(order)


def _jobs(root: Node) -> list[str]:
    """The stages of each row program that does more than read and batch, as "a → b → c"."""
    # For each stage, the jobs that a stage after it could still join.
    unfinished: dict[Node, list[str]] = {}
    jobs, working = list[str](), set[str]()
    for node in _inputs_first(root):
        before = list(dict.fromkeys(job for part in node.inputs for job in unfinished[part]))
        if node.fusion is Fusion.JOINS:
            joined = f"({', '.join(before)})" if len(before) > 1 else "".join(before)
            job = f"{clip(joined, 400)} → {node.name}" if before else node.name
            if node.values is not Values.ALL or working.intersection(before):
                working.add(job)
            before = [job]
        elif node.fusion is not Fusion.PASSES:
            jobs += before
            before = [node.name] * (node.fusion is Fusion.STARTS)
        unfinished[node] = before
    return [job for job in dict.fromkeys([*jobs, *unfinished[root]]) if job in working and "→" in job]


def _work_out(root: Node) -> list[str]:
    """Computes every length and spec that it can, and returns a line for each stage where that first fails."""
    problems = []
    for what in ("length", "spec"):
        skipped: set[Node] = set()
        for node in _inputs_first(root):
            # To count a cached stream is to run all of it.
            fills = what == "length" and node.indexed and not all(part.indexed for part in node.inputs)
            if fills or not skipped.isdisjoint(node.inputs):
                skipped.add(node)
                continue
            try:
                getattr(node, what)
            except Exception as error:
                skipped.add(node)
                reason = clip(printable(f"{type(error).__name__}: {error}"), 300)
                problems.append(f"The {what} of {label(node)} could not be found. {reason}")
    return problems


def _known(node: Node, what: str) -> Any:
    """The length or spec if it is at hand, or else None."""
    with suppress(Exception):
        if what in node.__dict__ or getattr(node, f"free_{what}"):
            return getattr(node, what)
    return None


def _length(node: Node) -> str:
    length = _known(node, "length")
    return _NOT_YET if length is None else {INFINITE: "endless", UNKNOWN: "unknown"}.get(length, f"{length:,}")


def _spec(node: Node, width: int) -> str:
    spec = _known(node, "spec")
    return _NOT_YET if spec is None else spec_text(spec, width)


def spec_text(spec: Any, width: int) -> str:
    """Such as ``{image: uint8[?, 28, 28], label: int64[?]}``, with a count in place of what does not fit the width."""
    layout = structure.layout_of(spec)
    if layout is None:
        if not hasattr(spec, "dtype"):
            return "dataset"
        axes = "..." if spec.shape is None else ", ".join("?" if axis is None else str(axis) for axis in spec.shape)
        return "ragged " * isinstance(spec, RaggedSpec) + dtype_name(spec.dtype) + (f"[{axes}]" if axes else "")
    parts: list[str] = []
    for key, value in zip(layout.keys, layout.values(spec), strict=True):
        name = "" if layout.kind is tuple else f"{key_text(key)}: "
        part = name + spec_text(value, width - len(name) - 2) if width > 0 else ""
        if not part or (parts and len(part) > width):
            parts.append(f"… {len(layout.keys) - len(parts)} more")
            break
        parts.append(part)
        width -= len(part) + 2
    return f"{{{', '.join(parts)}}}" if layout.kind is dict else f"({', '.join(parts)})"


def replay_causes(root: Node) -> dict[Node, Node | None]:
    """For each stage, the one that makes it resume by replay, or None if it resumes in constant time."""
    causes: dict[Node, Node | None] = {}
    for node in _inputs_first(root):
        streamed = not all(part.indexed for part in (node, *node.inputs))
        # What a store was filled from is not read again unless the store itself must be refilled.
        before = () if node.epochs is Epoch.STORED else map(causes.get, node.inputs)
        causes[node] = next(filter(None, before), node if streamed and node.replay else None)
    return causes


def _cells(stages: list[Row], width: int) -> list[tuple[str, ...]]:
    causes = replay_causes(stages[0].node)
    return [
        (
            row.title,
            _length(row.node),
            "Python" if row.node.work in (Work.PYTHON, Work.LOOKS_UP) else "native",
            "indexed" if row.node.indexed else "stream",
            "replay" if causes[row.node] else "constant",
            _spec(row.node, width),
        )
        for row in stages
    ]


def _resume_note(stages: list[Row]) -> str:
    cause = replay_causes(stages[0].node)[stages[0].node]
    if cause is not None:
        return f"Resumes by replay: {label(cause)} {cause.replay}. {cause.resume_note}".rstrip()
    notes = (row.node.resume_note for row in reversed(stages) if not row.node.replay)
    return " ".join(["Resumes in constant time.", *filter(None, dict.fromkeys(notes))])
