"""`random_crop`: one random window from each element's images and masks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from plait import _native
from plait._core import structure
from plait._core.arguments import real
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Positions
from plait._core.node import Epochs, Node, Run, checked
from plait._core.seeds import Cell
from plait._core.specs import TensorSpec
from plait._core.stage import stage
from plait._core.structure import Path
from plait._core.traits import Values, Work
from plait._media.source import as_size
from plait._ops.cropping import Cropped, Recipe, choose, too_small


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


def _as_keys(keys: Any) -> tuple[Any, ...]:
    return tuple(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else (keys,)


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
    keys, masks = None if keys is None else _as_keys(keys), () if masks is None else _as_keys(masks)
    if keys == masks == ():
        raise ValueError("keys and masks are both empty, so random_crop would cut nothing.")
    cropped = RandomCrop(node, Recipe(as_size(size), keys, masks, scale, ratio, bool(flip)), Cell(seed))
    if cropped.batched:
        raise ValueError(
            "random_crop draws one window for each element, so it comes before batch: ds.random_crop(size).batch(n)."
        )
    return checked(cropped, "spec")
