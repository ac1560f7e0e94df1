"""`random_crop`: one random window from each element's images and masks."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import structure
from plait._core.arguments import real
from plait._core.bases import Elementwise
from plait._core.chunk import Array, Chunk, Finish, Lazy, Positions, Struct, columns_of, concat, tree_of
from plait._core.errors import ParseError, place_name
from plait._core.node import Epochs, Node, Run, checked
from plait._core.seeds import Cell
from plait._core.specs import RaggedSpec, TensorSpec, array_dtype, spec_of_leaf
from plait._core.stage import stage
from plait._core.structure import Layout, Path
from plait._core.traits import Values, Work
from plait._core.values import as_array
from plait._formats.example.features import FixedLenFeature
from plait._formats.example.media import ImageFeature, MaskFeature, chunk_of
from plait._formats.example.parsed import Parsed, payloads
from plait._formats.example.parser import Parser
from plait._media import jpeg, pictures
from plait._media.source import Broken, Size, as_size


class Recipe(NamedTuple):
    """The arguments of `random_crop`."""

    size: Size
    keys: tuple[Any, ...] | None
    masks: tuple[Any, ...]
    scale: tuple[float, float] | None
    ratio: tuple[float, float]
    flip: bool


def _rank(spec: TensorSpec) -> int | None:
    """The rank of an array of numbers if it is known, and 0 for any other leaf."""
    if isinstance(spec, RaggedSpec) or array_dtype(spec.dtype).kind in "OSUc":
        return 0
    return None if spec.shape is None else len(spec.shape)


def choose(specs: Any, recipe: Recipe) -> dict[Path, bool]:
    """The leaves to crop, and for each whether it is a mask."""
    keys, masks = ([structure.require(specs, key, "random_crop") for key in given or ()] for given in recipe[1:3])
    if both := [path for path in keys if path in masks]:
        raise ValueError(f"random_crop has {both[0][-1]!r} in both keys and masks.")
    chosen, named = {}, keys + masks
    for path, spec in structure.leaves(specs):
        name, rank, is_mask = structure.path_name(path), _rank(spec), structure.under(path, masks)
        if not path or path in named:
            if rank not in (2, 3, None):
                raise ValueError(
                    f"random_crop needs {name} to be numbers of shape (height, width) or (height, width, channels), "
                    f"but it is {spec}."
                )
        elif not (recipe.keys is None or structure.under(path, named)) or rank in (0, 1):
            continue
        elif rank != 3 and not (rank == 2 and is_mask):
            raise ValueError(
                f"random_crop will not guess whether {name}, of shape {spec.shape}, is an image, a mask or neither. "
                "Name the images in keys=[...] and the masks in masks=[...]."
            )
        chosen[path] = is_mask
    if not chosen or not all(any(structure.under(path, [part]) for path in chosen) for part in named):
        raise ValueError(f"random_crop finds no picture to crop in {specs}.")
    return chosen


def too_small(path: Path, sides: Sequence[int], recipe: Recipe) -> str | None:
    """The complaint, if a picture of this size cannot hold the window."""
    height, width = sides
    if not height or not width:
        return f"random_crop cannot cut {structure.path_name(path)}, which is empty."
    if recipe.scale is None and (height < recipe.size[0] or width < recipe.size[1]):
        return (
            f"random_crop cannot cut {recipe.size[0]} × {recipe.size[1]} from {structure.path_name(path)}, which is "
            f"{height} × {width}. Resize or pad it first, or pass scale to have the window resized."
        )
    return None


class _Encoded:
    """A column of pictures that the parser was told to leave as bytes."""

    def __init__(self, values: list[bytes], name: str, parsed: Parsed) -> None:
        self.values, self.name, self.parsed = values, name, parsed

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Broken as fault:
            trace, row = self.parsed.trace(), fault.row or 0
            path, record = (None if trace is None else trace.origin(row)) or (None, row)
            raise ParseError(fault.reason, path, record, self.name) from None

    def open(self) -> pictures.Opened:
        with self.blamed():
            if isinstance(feature := self.parsed.parser.features[self.name], ImageFeature):
                return pictures.open_images(self.values, feature.channels)
            return pictures.open_masks(self.values)


@functools.lru_cache(maxsize=32)
def _leaving_encoded(parser: Parser) -> tuple[Parser, list[str]]:
    """A parser like this one that gives its full-size pictures as bytes, and their keys."""
    features = parser.features or {}
    names = [name for name, f in features.items() if isinstance(f, ImageFeature | MaskFeature) and f.size is None]
    if not names:
        return parser, names
    twin = Parser({**features, **dict.fromkeys(names, FixedLenFeature((), bytes))}, parser.sequence_features)
    twin.warned = parser.warned
    return twin, names


def _start_columns(chunk: Chunk) -> Callable[[], Any]:
    """Starts the chunk. Calling the result gives its columns in the structure of an element."""
    if isinstance(chunk, Struct):
        finishes = [_start_columns(column) for column in chunk.columns]
        return lambda: chunk.layout.build(finish() for finish in finishes)
    if not isinstance(chunk, Parsed):
        finish = chunk.start()
        return lambda: tree_of(finish())
    parser, names = _leaving_encoded(chunk.parser)
    finish = Parsed(chunk.records, parser).start()

    def columns() -> Any:
        tree = tree_of(finish())
        context = tree if parser.lists is None else tree[0]
        for name in names:
            context[name] = _Encoded(context[name].rows(), name, chunk)
        return tree

    return columns


def _spec(column: Any) -> TensorSpec:
    """The spec of a column's rows, as far as `choose` looks at it."""
    if isinstance(column, _Encoded):
        return column.parsed.parser.fields[column.name].spec
    if isinstance(column, Array):
        return TensorSpec(column.values.shape[1:], column.values.dtype)
    try:
        return spec_of_leaf(column.values[0])
    except (TypeError, ValueError):
        return TensorSpec((), object)


def _open(column: Any, path: Path) -> pictures.Opened:
    if isinstance(column, _Encoded):
        return column.open()
    arrays = list(column.values) if isinstance(column, Array) else [as_array(row) for row in column.values]
    if len({(array.ndim, array.dtype.hasobject) for array in arrays}) > 1:
        raise ValueError(f"random_crop needs {structure.path_name(path)} to be a picture in every element.")
    return pictures.of_arrays(arrays)


def _render(column: Any, opened: pictures.Opened, views: pictures.Views, size: Size | None, nearest: bool) -> Chunk:
    with column.blamed() if isinstance(column, _Encoded) else contextlib.nullcontext():
        return chunk_of(pictures.render(opened, views, size, nearest))


class _Shortcut:
    """The usual case, in which one image feature is all that is cropped, as one native job with no Python in it.

    Attributes:
        works: Whether the last records held only JPEGs that the job could take. Iterators share it, so it
            may choose the way that a chunk is made, but never what is in it.
    """

    def __init__(self, parser: Parser, name: str, recipe: Recipe) -> None:
        self.name, self.recipe, self.works = name, recipe, True
        self.layout, self.channels = Layout(dict, tuple(parser.fields)), parser.features[name].channels
        self.rest = Parser({key: feature for key, feature in parser.features.items() if key != name})
        self.rest.warned = parser.warned

    def start(self, parsed: Parsed, draws: NDArray[np.uint64], otherwise: Finish) -> Finish:
        rest = Parsed(parsed.records, self.rest).start()
        out = _native.empty((len(draws), *self.recipe.size, self.channels), np.dtype(np.uint8))
        most_pixels, crop = jpeg.most_native_pixels(), (self.recipe, draws)
        job = _native.read_pictures(payloads(parsed.records), self.name, out, most_pixels, crop)

        def finish() -> Chunk:
            try:
                columns, left = tree_of(rest()), job.result()
            except ParseError:
                return otherwise()
            if left:
                self.works = False
                return otherwise()
            columns[self.name] = Array(out)
            return Struct(self.layout, self.layout.values(columns), len(draws))

        return finish


@functools.lru_cache(maxsize=32)
def _shortcut(parser: Parser, recipe: Recipe) -> _Shortcut | None:
    try:
        (((name,), is_mask),) = choose(parser.spec, recipe).items()
    except ValueError:
        return None
    feature = None if is_mask or parser.lists is not None else parser.features[name]
    return _Shortcut(parser, name, recipe) if isinstance(feature, ImageFeature) and feature.size is None else None


class Cropped(Lazy):
    """A chunk, and the key of each row's draws."""

    __slots__ = ("draws", "recipe", "source")

    def __init__(self, source: Chunk, draws: NDArray[np.uint64], recipe: Recipe) -> None:
        self.source, self.draws, self.recipe = source, draws, recipe

    def __len__(self) -> int:
        return len(self.draws)

    @property
    def _shortcut(self) -> _Shortcut | None:
        return _shortcut(self.source.parser, self.recipe) if isinstance(self.source, Parsed) else None

    @property
    def light(self) -> bool:
        shortcut = self._shortcut
        return shortcut is not None and shortcut.works and shortcut.rest.light

    def take(self, rows: Positions) -> Chunk:
        return Cropped(self.source.take(rows), self.draws[rows], self.recipe)

    def merge(self, others: Sequence[Cropped]) -> Chunk | None:
        parts = [self, *others]
        if any(part.recipe != self.recipe for part in parts):
            return None
        draws = np.concatenate([part.draws for part in parts])
        return Cropped(concat([part.source for part in parts]), draws, self.recipe)

    def trace(self) -> Chunk | None:
        return self.source.trace()

    def start(self) -> Finish:
        shortcut = self._shortcut
        if shortcut is not None and shortcut.works and isinstance(self.source, Parsed):
            return shortcut.start(self.source, self.draws, lambda: self._crop(_start_columns(self.source)()))
        columns = _start_columns(self.source)
        return lambda: self._crop(columns())

    def _crop(self, columns: Any) -> Chunk:
        recipe, leaves = self.recipe, dict(structure.leaves(columns))
        chosen = choose(structure.map_leaves(_spec, columns), recipe)
        opened = {path: _open(leaves[path], path) for path in chosen}
        if shortcut := self._shortcut:
            shortcut.works = all(type(source) is bytes for source in opened[shortcut.name,].sources)
        sizes = self._shared_sizes(opened)
        views = _native.crop_views(recipe, self.draws, sizes)

        def finish(path: Path, column: Any) -> Any:
            if path in chosen:
                return _render(column, opened[path], views, recipe.size, chosen[path] or recipe.scale is None)
            if not isinstance(column, _Encoded):
                return column
            others = column.open()
            return _render(column, others, pictures.whole(others.sizes), None, True)

        return columns_of(structure.map_paths(finish, columns), len(self))

    def _shared_sizes(self, opened: dict[Path, pictures.Opened]) -> NDArray[np.int64]:
        """Each element's size, which must be that of all its pictures and hold the window."""
        (first, sizes), *rest = ((path, part.sizes) for path, part in opened.items())
        for path, others in rest:
            for row in np.flatnonzero((others != sizes).any(axis=1)).tolist():
                raise self._error(
                    row,
                    f"random_crop cuts one window from all of an element's pictures, but {structure.path_name(first)} "
                    f"is {sizes[row, 0]} × {sizes[row, 1]} and {structure.path_name(path)} is {others[row, 0]} × "
                    f"{others[row, 1]}.",
                )
        for row in np.flatnonzero((sizes < (1 if self.recipe.scale else self.recipe.size)).any(axis=1)).tolist():
            raise self._error(row, too_small(first, sizes[row].tolist(), self.recipe))
        return sizes

    def _error(self, row: int, message: str | None) -> ValueError:
        trace = self.trace()
        origin = None if trace is None else trace.origin(row)
        return ValueError(f"{place_name(*origin)}: {message}" if origin else message)


@stage
class RandomCrop(Elementwise):
    name = "random_crop"
    work, values = Work.PLANS, Values.COMPUTED

    recipe: Recipe
    cell: Cell

    def _spec(self) -> Any:
        chosen = choose(self.input.spec, self.recipe)

        def cropped(path: Path, spec: TensorSpec) -> TensorSpec:
            if path not in chosen or spec.shape is None:
                return spec
            height, width, *rest = spec.shape
            if height is not None and width is not None and (why := too_small(path, (height, width), self.recipe)):
                raise ValueError(why)
            return TensorSpec((*self.recipe.size, *rest), spec.dtype)

        return structure.map_paths(cropped, self.input.spec)

    def parameters(self) -> dict[str, Any]:
        size, _, _, scale, ratio, flip = self.recipe
        resizing = {} if scale is None else {"scale": list(scale), "ratio": list(ratio)}
        return {"size": list(size), **resizing, "flip": flip}

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return Cropped(chunk, _native.draw_keys(run.key(self), epochs, positions), self.recipe)


def _as_range(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair of numbers, (least, most), not {pair!r}.") from None
    low, high = real(name, low), real(name, high)
    if not 0 < low <= high < math.inf:
        raise ValueError(f"{name} must be (least, most) with 0 < least <= most, not {(low, high)}.")
    return low, high


def random_crop(node: Node, size: Any, keys: Any, masks: Any, scale: Any, ratio: Any, flip: Any, seed: Any) -> Node:
    scale, ratio = None if scale is None else _as_range("scale", scale), _as_range("ratio", ratio)
    if scale is None and ratio != (3 / 4, 4 / 3):
        raise ValueError("ratio needs scale. Without scale, the window has the shape of size.")
    if scale is not None and scale[1] > 1:
        raise ValueError(f"scale is a share of the picture's area, so it is at most 1, not {scale[1]}.")
    keys, masks = None if keys is None else structure.as_keys(keys), () if masks is None else structure.as_keys(masks)
    if keys == masks == ():
        raise ValueError("keys and masks are both empty, so random_crop would cut nothing.")
    cropped = RandomCrop(node, Recipe(as_size(size), keys, masks, scale, ratio, bool(flip)), Cell(seed))
    if cropped.batched:
        raise ValueError(
            "random_crop draws one window for each element, so it comes before batch: ds.random_crop(size).batch(n)."
        )
    return checked(cropped, "spec")
