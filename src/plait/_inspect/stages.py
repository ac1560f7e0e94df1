"""A pipeline as a list of labelled stages, for `explain` and `profile`. Nothing here reads data or runs user code."""

from __future__ import annotations

import functools
import os
import types
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait._core import structure
from plait._core.errors import printable
from plait._core.node import Node

# A label shows only the fields named here, so that no path, credential or user's object can reach it.
_UNNAMED_FIELDS = ("size", "count", "depth", "epoch")
_NAMED_FIELDS = ("index", "buffer_size", "drop_remainder", "alpha", "order", "cycle")
_FUNCTION_FIELDS = ("key_func", "function")
# Their cell only counts epochs.
_UNSEEDED = ("zip", "mix", "flat_map", "interleave", "group_by_window")


class Row(NamedTuple):
    node: Node
    branch: str  # the lines that join it to the tree, and its key if it is an input of a dict
    repeated: bool  # it has come before, with its inputs

    @property
    def title(self) -> str:
        return self.branch + label(self.node) + " (as above)" * self.repeated


def rows(root: Node) -> list[Row]:
    """The stages, each above its input. Only a stage with several inputs indents them."""
    found: list[Row] = []
    seen: set[Node] = set()
    stack = [(root, "", "")]
    while stack:
        node, branch, below = stack.pop()
        found.append(Row(node, branch, node in seen))
        inputs = () if node in seen else node.inputs
        seen.add(node)
        if len(inputs) == 1:
            stack.append((inputs[0], below, below))
            continue
        for at, (part, key) in reversed(list(enumerate(zip(inputs, _input_keys(node), strict=False)))):
            last = at == len(inputs) - 1
            stack.append((part, below + ("└─ " if last else "├─ ") + key, below + ("   " if last else "│  ")))
    return found


def _input_keys(node: Node) -> list[str]:
    keys = node.__dict__.get("keys") if node.name == "mix" else None
    if "tree" in node.__dict__:
        keys = [path[-1] if path else None for path, _ in structure.leaves(node.__dict__["tree"])]
    return [f"{key_text(key)}: " if type(key) is str else "" for key in keys or node.inputs]


def key_text(key: Any) -> str:
    """A dict's key, without calling the `repr` of a user's class."""
    if isinstance(key, str):
        return clip(printable(str.__str__(key)), 40)
    return clip(repr(key), 40) if type(key) in (int, bytes, bool, float) else f"<{type(key).__name__}>"


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def label(node: Node) -> str:
    """Such as ``batch(32)``, ``map(decode)`` or ``shuffle(seed=0)``."""
    fields = node.__dict__
    parts = [_function_name(fields[name]) for name in _FUNCTION_FIELDS if fields.get(name) is not None]
    if files := fields.get("files"):
        parts.append(_file_name(files[0].name) + (f" and {len(files) - 1:,} more" if len(files) > 1 else ""))
    if node.inputs:
        parts += [str(fields[name]) for name in _UNNAMED_FIELDS if type(fields.get(name)) in (int, tuple)]
    for name in _NAMED_FIELDS:
        if type(value := fields.get(name)) in (int, float, str) or value is True:
            parts.append(f"{name}={value!r}")
    if "lead" in fields:
        lead = fields["lead"]
        parts.append(f"lead={'longest' if lead is None else _input_keys(node)[lead][:-2] or lead}")
    if (workers := fields.get("workers")) and getattr(workers, "parallel", False):
        parts.append(f"{'processes' if workers.processes else 'threads'}={workers.number}")
    if node.name == "distribute":
        parts += [f"{name}={value}" for name, value in node.parameters().items()]
    if (cell := node.own_cell) and not cell.drawn and node.name not in _UNSEEDED:
        parts.append(f"seed={cell.seed}")
    return f"{node.name}({', '.join(parts)})" if parts else node.name


def _function_name(function: Any) -> str:
    while type(function) in (functools.partial, types.MethodType):
        function = function.func if type(function) is functools.partial else function.__func__
    named = type(function) in (types.FunctionType, types.BuiltinFunctionType, type)
    return clip(printable(function.__name__ if named else type(function).__name__), 40)


def _file_name(name: str) -> str:
    return clip(printable(os.path.basename(name)), 40)


def table(lines: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Cells in aligned columns; those at the indices in `right` are set flush right."""
    widths = [max(map(text_width, column)) for column in zip(*lines, strict=True)]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - text_width(cell))
        return gap + cell if at in right else cell + gap

    return "\n".join("  ".join(padded(at, cell) for at, cell in enumerate(line)).rstrip() for line in lines)


def text_width(text: str) -> int:
    """How wide a terminal draws the text."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def node_in(dataset: Any, function: str) -> Node:
    """The node of a function's argument that must be a dataset."""
    node = getattr(dataset, "_node", None)
    if not (isinstance(node, Node) and hasattr(dataset, "explain")):
        raise TypeError(f"{function} takes a plait Dataset, not {type(dataset).__module__}.{type(dataset).__name__}.")
    return node
