"""`group_by_window` and `bucket_by_sequence_length`: collecting elements by a key."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._core import structure
from plait._core.arguments import function, integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Failure, Items, concat, pieces
from plait._core.collate import Batched, Style
from plait._core.cursor import Buffered, Cursor
from plait._core.faults import by_user
from plait._core.lazy import lazy
from plait._core.node import UNKNOWN, Node, Run, checked, head
from plait._core.padding import Padding
from plait._core.traits import Values
from plait._ops.batch.batch_specs import batch_spec, open_ended
from plait._ops.batch.window import FromChunk, Wrap, known_spec
from plait._ops.combine.inner_datasets import InnerCell, NodeOf
from plait._ops.combine.interleave import FlatMap
from plait._ops.transform.calls import annotate, apply, copies_of, stage_name
from plait._runtime.pace import Pace

_MOST_READ = 1024


class _Grouping(Unary):
    """A stream with an element for each group: when it is full, and at the end for the rest, by ascending key."""

    key_func: Callable[..., Any]

    def _length(self) -> int:
        return UNKNOWN

    def key(self, element: Any) -> int:
        raise NotImplementedError

    def size(self, key: int) -> int:
        raise NotImplementedError

    def emit(self, key: int, group: Chunk) -> Chunk | None:
        """The one element, if any, that a group becomes."""
        raise NotImplementedError

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _GroupingCursor(self, run, run.open(self.input, epoch))


@dataclass
class _Group:
    size: int
    count: int = 0
    parts: list[Chunk] = field(default_factory=list)


class _GroupingCursor(Buffered):
    def __init__(self, node: _Grouping, run: Run, source: Cursor) -> None:
        self._node, self._run, self._source = node, run, Pace(node.pacing).portioned(source)
        self.inputs = (source,)
        self._groups: dict[int, _Group] = {}
        self._size = 1  # of the latest group

    def _make(self, count: int) -> Chunk | None:
        made: list[Chunk | None] = []
        while not any(made):
            self._run.check()
            chunk = self._source.read(max(min(count * self._size, _MOST_READ), self._node.input.pacing.least))
            if chunk is None:
                made = [self._emit(key) for key in sorted(self._groups)]
                break
            first = 0
            for piece in pieces(chunk):
                made += [piece] if isinstance(piece, Failure) else self._sort(chunk, piece, first)
                first += len(piece)
        elements = [element for element in made if element is not None]
        return concat(elements) if elements else None

    def _sort(self, read: Chunk, piece: Chunk, first: int) -> list[Chunk | None]:
        """Adds a ready piece, from row `first` of the latest read, to the groups. Returns what that completes."""
        node, groups = self._node, self._groups
        made: list[Chunk | None] = []
        waiting: dict[int, list[int]] = {}
        for row, element in enumerate(copies_of(piece)):
            self._run.check()
            try:
                key = node.key(element)
                group = groups.get(key) or groups.setdefault(key, _Group(node.size(key)))
            except Exception as error:
                position = self._source.position - len(read) + first + row
                annotate(by_user(error), stage_name(node.name, node.key_func), position, read.trace(), first + row)
                made.append(Failure(error))
                continue
            waiting.setdefault(key, []).append(row)
            group.count, self._size = group.count + 1, group.size
            if group.count == group.size:
                group.parts.append(piece.take(np.array(waiting.pop(key), np.int64)))
                made.append(self._emit(key))
        for key, rows in waiting.items():
            groups[key].parts.append(piece.take(np.array(rows, np.int64)).compacted())
        return made

    def _emit(self, key: int) -> Chunk | None:
        return self._node.emit(key, concat(self._groups.pop(key).parts))


class _Windows(_Grouping):
    """Pairs of a key and a dataset of its group."""

    name = "group_by_window"

    window_size: int | Callable[[Any], Any]
    wrap: Wrap

    def key(self, element: Any) -> int:
        return integer("The result of key_func", apply(self.key_func, element), -(2**63))

    def size(self, key: int) -> int:
        if isinstance(self.window_size, int):
            return self.window_size
        return integer("The result of window_size_func", self.window_size(np.int64(key)), 1)

    def emit(self, key: int, group: Chunk) -> Chunk:
        return Items([(np.int64(key), self.wrap(FromChunk(group.force(), known_spec(self.input))))], owned=True)


class GroupByWindow(FlatMap):
    name, shown, replay, resume_note = "group_by_window", "key_func function", Node.replay, ""

    key_func: Callable[..., Any]
    window_size: int | Callable[[Any], Any]
    wrap: Wrap

    @lazy
    def _windows(self) -> Node:
        return _Windows(self.input, self.key_func, self.window_size, self.wrap)

    @property
    def outer(self) -> Node:
        return self._windows

    def parameters(self) -> dict[str, Any]:
        return {"window_size": self.window_size if isinstance(self.window_size, int) else None}


class Buckets(_Grouping):
    name, shown = "bucket_by_sequence_length", "key_func drop_remainder="
    values, batched = Values.COMPUTED, True

    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    style: Style
    to_boundary: bool
    drop_remainder: bool

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset([max(self.sizes)])

    def _spec(self) -> Any:
        return batch_spec(self.input.spec if self.style.padding is None else open_ended(self.input), None, self.style)

    def parameters(self) -> dict[str, Any]:
        return {"boundaries": self.boundaries, "batch sizes": self.sizes, "drop_remainder": self.drop_remainder}

    def key(self, element: Any) -> int:
        length = integer("The result of element_length_func", apply(self.key_func, element))
        bucket = bisect.bisect_right(self.boundaries, length)
        if self.to_boundary and bucket == len(self.boundaries):
            raise ValueError(
                f"An element has length {length}, but with pad_to_bucket_boundary every length must be below the "
                "last of bucket_boundaries."
            )
        return bucket

    def size(self, key: int) -> int:
        return self.sizes[key]

    @lazy
    def _styles(self) -> list[Style]:
        padding = self.style.padding
        if padding is None or not self.to_boundary:
            return [self.style] * len(self.sizes)
        shapes = self._varying_shapes() if padding.shapes is None else padding.shapes
        return [Style(padding._replace(shapes=shapes, open_size=boundary - 1)) for boundary in self.boundaries]

    def _varying_shapes(self) -> Any:
        """Each leaf's shape, with None for the axes that are padded to the boundary."""
        spec, length = self.input.spec, None
        if self.input.guessed_spec and not any(None in (leaf.shape or ()) for _, leaf in structure.leaves(spec)):
            # The first few elements were all of one length, as they are in data that is sorted by length.
            length = apply(self.key_func, head(self.input, 1)[0])
        return structure.map_leaves(
            lambda leaf: [None] if leaf.shape is None else [None if axis == length else axis for axis in leaf.shape],
            spec,
        )

    def emit(self, key: int, group: Chunk) -> Chunk | None:
        if self.drop_remainder and len(group) < self.sizes[key]:
            return None
        return Batched(group, [0, len(group)], self._styles[key])


def group_by_window(
    node: Node, key_func: Any, reduce_func: Any, size: Any, size_func: Any, wrap: Wrap, node_of: NodeOf
) -> Node:
    if (size is None) == (size_func is None):
        raise ValueError("Pass either window_size or window_size_func.")
    size = function("window_size_func", size_func) if size is None else integer("window_size", size, 1)
    reducer = function("reduce_func", reduce_func)
    return GroupByWindow(node, reducer, node_of, InnerCell(), function("key_func", key_func), size, wrap)


def _integers(name: str, values: Any) -> tuple[int, ...]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of integers, not {values!r}.")
    return tuple(integer(f"Each of {name}", value, 1) for value in values)


def bucket_by_length(
    node: Node,
    length_func: Any,
    boundaries: Any,
    sizes: Any,
    shapes: Any,
    values: Any,
    to_boundary: Any,
    no_padding: Any,
    drop_remainder: Any,
) -> Node:
    boundaries, sizes = _integers("bucket_boundaries", boundaries), _integers("bucket_batch_sizes", sizes)
    if len(sizes) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} bucket_boundaries make {len(boundaries) + 1} buckets, but there are {len(sizes)} "
            "bucket_batch_sizes."
        )
    if any(low > high for low, high in itertools.pairwise(boundaries)):
        raise ValueError(f"bucket_boundaries must be in ascending order, not {list(boundaries)}.")
    style = Style() if no_padding else Style(Padding(shapes, values))
    to_boundary = bool(to_boundary) and not no_padding
    buckets = Buckets(
        node, function("element_length_func", length_func), boundaries, sizes, style, to_boundary, bool(drop_remainder)
    )
    if node.free_spec and style.padding is not None:
        style.padding.check_fits(node.spec)
        checked(buckets, "spec")
    return buckets
