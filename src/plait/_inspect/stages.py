"""A pipeline as a list of labelled stages, for `explain` and `profile`. Nothing here reads data or runs user code."""

from __future__ import annotations

import functools
import operator
import os
import types
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait._core.errors import clip, printable
from plait._core.node import Node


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
        for at, (part, key) in reversed(list(enumerate(zip(inputs, node.input_keys, strict=False)))):
            last, key = at == len(inputs) - 1, f"{key_text(key)}: " if type(key) is str else ""
            stack.append((part, below + ("└─ " if last else "├─ ") + key, below + ("   " if last else "│  ")))
    return found


def key_text(key: Any) -> str:
    """A dict's key, without calling the `repr` of a user's class."""
    if isinstance(key, str):
        return clip(printable(str.__str__(key)), 40)
    return clip(repr(key), 40) if type(key) in (int, bytes, bool, float) else f"<{type(key).__name__}>"


def label(node: Node) -> str:
    """Such as ``batch(32)``, ``map(decode)`` or ``shuffle(seed=0)``."""
    parts = []
    for name, equals, attribute in (part.partition("=") for part in node.shown.split()):
        if text := _setting(operator.attrgetter(attribute or name)(node)):
            parts.append(f"{name}={text}" if equals else text)
    if (cell := node.own_cell) and cell.given:
        parts.append(f"seed={cell.seed}")
    return f"{node.name}({', '.join(parts)})" if parts else node.name


def _setting(value: Any) -> str:
    """A number, a key, a function or some files; nothing for one that is unset."""
    if value is None or value is False:
        return ""
    if type(value) is tuple and value and hasattr(value[0], "name"):
        return key_text(os.path.basename(value[0].name)) + (f" and {len(value) - 1:,} more" if len(value) > 1 else "")
    return _function_name(value) if callable(value) else key_text(value)


def _function_name(function: Any) -> str:
    while type(function) in (functools.partial, types.MethodType):
        function = function.func if type(function) is functools.partial else function.__func__
    named = type(function) in (types.FunctionType, types.BuiltinFunctionType, type)
    return clip(printable(function.__name__ if named else type(function).__name__), 40)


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
