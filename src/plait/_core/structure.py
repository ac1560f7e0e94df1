"""Elements as trees: tuples, named tuples and dicts are structure, and everything else is a leaf."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Path = tuple[Any, ...]
_MAPPINGS = (dict, Mapping)


class Layout(NamedTuple):
    """One level of structure, without its values."""

    kind: type
    keys: tuple[Any, ...]

    def build(self, values: Iterable[Any]) -> Any:
        if self.kind is dict:
            return dict(zip(self.keys, values, strict=True))
        return tuple(values) if self.kind is tuple else self.kind(*values)

    def build_rows(self, columns: Sequence[Sequence[Any]], count: int) -> list[Any]:
        """One tuple for each row of the columns."""
        if not columns:
            return [self.build(()) for _ in range(count)]
        rows = zip(*columns, strict=True)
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
    return Layout(dict, tuple(tree)) if isinstance(tree, _MAPPINGS) else None


def describe(tree: Any) -> str:
    """What a tree's top level is, for an error."""
    return str(layout_of(tree) or f"a single {type(tree).__name__}")


def path_name(path: Path) -> str:
    """Such as ``element['image'][0]``."""
    return "element" + "".join(f"[{key!r}]" for key in path)


def key_of(path: Path) -> Any:
    """What a user writes to name it."""
    return path[0] if len(path) == 1 else path


def as_keys(keys: Any) -> tuple[Any, ...]:
    """One key, or a list or tuple of several."""
    return tuple(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else (keys,)


def as_names(argument: str, values: Any) -> tuple[str, ...]:
    """One name, or several that differ."""
    found = as_keys(values)
    if not all(isinstance(value, str) for value in found):
        raise TypeError(f"{argument} must be a list of text, not {values!r}.")
    if not found or len(set(found)) < len(found):
        raise ValueError(f"{argument} must hold at least one name, and none twice.")
    return tuple(map(str, found))


def find(tree: Any, key: Any) -> Path | None:
    """The path of a tree's part that a user's key names, or None. It may be a tuple's index, or a tuple of keys."""
    layout = layout_of(tree)
    if layout is None:
        return None
    if layout.kind is not dict and isinstance(key, numbers.Integral):
        within = not isinstance(key, bool) and -len(layout.keys) <= int(key) < len(layout.keys)
        return (layout.keys[int(key)],) if within else None
    if key in layout.keys:
        return (key,)
    if type(key) is tuple and key and (first := find(tree, key[0])) and len(first) == 1:
        rest = find(layout.values(tree)[layout.keys.index(first[0])], key[1:]) if key[1:] else ()
        return None if rest is None else first + rest
    return None


def require(tree: Any, key: Any, operator: str) -> Path:
    """As `find`, raising ValueError if there is no such part."""
    if (path := find(tree, key)) is not None:
        return path
    if (layout := layout_of(tree)) is None:
        raise ValueError(f"{operator} was given the key {key!r}, but the elements are not tuples or dicts.")
    raise ValueError(f"{operator}'s key {key!r} is not in the elements, which are {layout}.")


def under(path: Path, parts: Iterable[Path]) -> bool:
    """Whether a path is that of one of these parts, or lies inside one."""
    return any(path[: len(part)] == part for part in parts)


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


def nested(values: dict[Path, Any]) -> dict[Any, Any]:
    """Dicts within dicts, which have each value at its path."""
    tree: dict[Any, Any] = {}
    for (*parents, key), value in values.items():
        part = tree
        for parent in parents:
            part = part.setdefault(parent, {})
        part[key] = value
    return tree
