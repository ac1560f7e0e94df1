"""`random_crop`: one random window from each element's images and masks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import real
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Positions
from plait._core.errors import ParseError, place_name, warn
from plait._core.fused.columns import Applied, Slot, describe, leaves, load
from plait._core.fused.program import Program
from plait._core.node import Epochs, Node, Run, checked
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec, number_rank
from plait._core.structure import Path
from plait._core.traits import Fusion, Values, Work
from plait._media import pictures
from plait._media.source import Size, as_size
from plait._ops.transform.picture_traps import doubts, places_left


class Recipe(NamedTuple):
    """The arguments of `random_crop`."""

    size: Size
    keys: tuple[Any, ...] | None
    masks: tuple[Any, ...]
    scale: tuple[float, float] | None
    ratio: tuple[float, float]
    flip: bool


def choose(specs: Any, recipe: Recipe) -> dict[Path, bool]:
    """The leaves to crop, and for each whether it is a mask."""
    keys, masks = ([structure.require(specs, key, "random_crop") for key in given or ()] for given in recipe[1:3])
    if both := [path for path in keys if path in masks]:
        raise ValueError(f"random_crop has {both[0][-1]!r} in both keys and masks.")
    chosen, named = {}, keys + masks
    for path, spec in structure.leaves(specs):
        name, rank, is_mask = structure.path_name(path), number_rank(spec), structure.under(path, masks)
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


class Cropped(Applied):
    """A window of a JPEG is decoded to the very pixels that the whole has there, so it may arrive encoded or not."""

    settings: RandomCrop

    def leaves(self, program: Program) -> Any:
        recipe, tree = self.settings.recipe, leaves(program, self.sources[0])
        if (apart := self.row_by_row(tree)) is not None:
            return apart
        chosen = self.settings.choose(structure.map_leaves(lambda leaf: describe(leaf)[0], tree))
        found = {path: load(program, leaf) for path, leaf in structure.leaves(tree) if path in chosen}
        kernel = _native.draw_window(recipe.size, recipe.scale, recipe.ratio, recipe.flip, self.draws)
        traces = {path: picture.trace() or self.trace() for path, picture in found.items()}
        window = Slot(program, kernel, [*found.values()], blame=functools.partial(self._explain, traces))

        def cut(path: Path, leaf: Chunk) -> Chunk:
            if path not in chosen:
                return leaf
            picture, nearest = found[path], chosen[path] or recipe.scale is None
            spec = TensorSpec(picture.spec.shape and (*recipe.size, *picture.spec.shape[2:]), picture.spec.dtype)
            kernel, inputs = _native.cut(recipe.size, nearest), [picture, window]
            return Slot(program, kernel, inputs, spec, picture.exact, self._interpolate, picture.blame, traces[path])

        return structure.map_paths(cut, tree)

    def _interpolate(self, rows: dict[int, list[Any]]) -> list[Any]:
        """Resizes the windows whose dtypes the kernel declines."""
        size = self.settings.recipe.size
        return [
            pictures.resize(picture[top : top + height, left : left + width], size, False, bool(mirrored))
            for picture, (top, left, height, width, mirrored) in rows.values()
        ]

    def _explain(self, traces: dict[Path, Chunk | None], error: ParseError) -> ValueError:
        paths, sizes = [*traces], np.array(error.reason.split(), int).reshape(-1, 2).tolist()
        message = too_small(paths[0], sizes[0], self.settings.recipe)
        for path, size in reversed([*zip(paths, sizes, strict=True)]):
            if size[0] < 0:
                message = f"random_crop needs {structure.path_name(path)} to be a picture in every element."
            elif size != sizes[0]:
                message = (
                    f"random_crop cuts one window from all of an element's pictures, but "
                    f"{structure.path_name(paths[0])} is {sizes[0][0]} × {sizes[0][1]} and "
                    f"{structure.path_name(path)} is {size[0]} × {size[1]}."
                )
        origins = dict.fromkeys(trace.origin(error.record or 0) for trace in traces.values() if trace is not None)
        places = " and ".join(place_name(*origin) for origin in origins if origin)
        return ValueError(f"{places}: {message}" if places else message)


class RandomCrop(Elementwise):
    name = "random_crop"
    work, values = Work.DECODES, Values.COMPUTED
    fusion = Fusion.JOINS

    recipe: Recipe
    cell: Cell

    def choose(self, specs: Any) -> dict[Path, bool]:
        """The leaves to crop, and for each whether it is a mask. The first call also gives any warnings."""
        chosen = choose(specs, self.recipe)
        if vars(self).setdefault("_first", chosen) is chosen:
            for doubt in doubts(self.name, specs, chosen, self.recipe.scale is not None, self.recipe.keys is not None):
                warn(doubt)
            for doubt in places_left(self.name, specs, chosen, "crop with augment, which moves boxes too"):
                warn(doubt)
        return chosen

    def _spec(self) -> Any:
        chosen = self.choose(self.input.spec)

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
        return Cropped(self, _native.draw_keys(run.key(self), epochs, positions), chunk)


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
