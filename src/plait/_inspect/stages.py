"""A pipeline as a list of labelled stages, for `explain` and `profile`. Nothing here reads data or runs user code."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait._core import structure
from plait._core.errors import printable
from plait._core.node import Node

# A label shows only the fields named here, so that no path, credential or user's object can reach it.
_UNNAMED_FIELDS = ("size", "count", "depth", "epoch")
_NAMED_FIELDS = ("buffer_size", "drop_remainder", "alpha", "order", "cycle_length", "num_replicas", "rank")
_FUNCTION_FIELDS = ("function", "predicate")
# Their cell only counts epochs.
_UNSEEDED = ("zip", "mix", "flat_map", "interleave")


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
    tree = node.__dict__.get("tree")
    paths = [path for path, _ in structure.leaves(tree)] if tree is not None else [()] * len(node.inputs)
    return [f"{key_text(path[-1])}: " if path and type(path[-1]) is str else "" for path in paths]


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
    if node.name == "zip" and "lead" in fields:
        lead = fields["lead"]
        parts.append(f"lead={'longest' if lead is None else _input_keys(node)[lead][:-2] or lead}")
    if (cell := node.own_cell) and not cell.drawn and node.name not in _UNSEEDED:
        parts.append(f"seed={cell.seed}")
    return f"{node.name}({', '.join(parts)})" if parts else node.name


def _function_name(function: Any) -> str:
    while type(function) in (functools.partial, types.MethodType):
        function = function.func if type(function) is functools.partial else function.__func__
    named = type(function) in (types.FunctionType, types.BuiltinFunctionType, type)
    return clip(printable(function.__name__ if named else type(function).__name__), 40)


def _file_name(name: str) -> str:
    """The last part of a path or URL. The rest of a URL may hold a password or a signature."""
    if "://" in name:
        name = re.split(r"[?#;]", name.rpartition("@")[2])[0]
    return clip(printable(re.split(r"[/\\]", name)[-1]), 40)


def table(lines: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Cells in aligned columns; those at the indices in `right` are set flush right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if at in right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def node_in(dataset: Any, function: str) -> Node:
    """The node of a function's argument that must be a dataset."""
    node = getattr(dataset, "_node", None)
    if not (isinstance(node, Node) and hasattr(dataset, "explain")):
        raise TypeError(f"{function} takes a plait Dataset, not {type(dataset).__module__}.{type(dataset).__name__}.")
    return node
