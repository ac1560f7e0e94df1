"""Elements as trees: tuples, named tuples and dicts are structure, and everything else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Path = tuple[Any, ...]


class Layout(NamedTuple):
    """One level of structure, without its values."""

    kind: type
    keys: tuple[Any, ...]

    def build(self, values: Iterable[Any]) -> Any:
        if self.kind is dict:
            return dict(zip(self.keys, values, strict=True))
        return tuple(values) if self.kind is tuple else self.kind(*values)

    def build_rows(self, columns: Sequence[Sequence[Any]], count: int) -> list[Any]:
        """One element for each row of the columns."""
        if not columns:
            return [self.build(()) for _ in range(count)]
        rows, keys = zip(*columns, strict=True), self.keys
        if self.kind is dict:
            return [dict(zip(keys, row, strict=False)) for row in rows]
        return list(rows) if self.kind is tuple else [self.kind(*row) for row in rows]

    def values(self, tree: Any) -> list[Any]:
        return [tree[key] for key in self.keys] if self.kind is dict else list(tree)

    def fits(self, other: Layout | None) -> bool:
        """Whether the other has the same keys, in any order if both are dicts."""
        if other is None or (self.kind is dict) != (other.kind is dict):
            return False
        return self.keys == other.keys or (self.kind is dict and set(self.keys) == set(other.keys))

    def __str__(self) -> str:
        if self.kind is tuple:
            return f"a tuple of {len(self.keys)}"
        return f"a {self.kind.__name__} with keys {list(self.keys)}"


def layout_of(tree: Any) -> Layout | None:
    """The top level of a tree, or None for a leaf."""
    if isinstance(tree, tuple):
        fields = getattr(tree, "_fields", None)
        return Layout(tuple, tuple(range(len(tree)))) if fields is None else Layout(type(tree), fields)
    return Layout(dict, tuple(tree)) if isinstance(tree, dict | Mapping) else None


def describe(tree: Any) -> str:
    """What a tree's top level is, for an error."""
    return str(layout_of(tree) or f"a single {type(tree).__name__}")


def path_name(path: Path) -> str:
    """Such as ``element['image'][0]``."""
    return "element" + "".join(f"[{key!r}]" for key in path)


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with its path, in order."""
    layout = layout_of(tree)
    if layout is None:
        yield path, tree
        return
    for key, value in zip(layout.keys, layout.values(tree), strict=True):
        yield from leaves(value, (*path, key))


def map_paths(function: Callable[..., Any], tree: Any, *others: Any, path: Path = ()) -> Any:
    """A like tree of ``function(path, leaf, *parts)``, where the other trees are followed as deep as the first."""
    layout = layout_of(tree)
    if layout is None:
        return function(path, tree, *others)
    for other in others:
        if not layout.fits(layout_of(other)):
            raise ValueError(f"{path_name(path)} is {describe(other)}, where {layout} was expected.")
    columns = zip(layout.keys, layout.values(tree), *map(layout.values, others), strict=True)
    return layout.build(map_paths(function, *values, path=(*path, key)) for key, *values in columns)


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A like tree of ``function(leaf, *parts)``."""
    return map_paths(lambda _, *values: function(*values), tree, *others)


def rebuild(tree: Any, values: Iterable[Any]) -> Any:
    """A like tree with these leaves."""
    source = iter(values)
    return map_leaves(lambda _: next(source), tree)
