"""CutMix's boxes: which leaves they cut, and where."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core.chunk import Chunk
from plait._core.errors import warn
from plait._core.fused.columns import describe
from plait._core.specs import TensorSpec, could_agree, spec_of_leaf
from plait._core.structure import Path, path_name
from plait._core.traits import Lineage
from plait._ops.transform.picture_traps import is_channels_first, looks_channels_first


class Box(NamedTuple):
    """What each row of one leaf takes from its partner.

    Attributes:
        windows: Each row's top, left, height and width, and a 0.
        sides: The height, the width and the values in a pixel. Any axes before those repeat it.
    """

    windows: NDArray[np.int64]
    sides: tuple[int, int, int]

    def paste(self, blended: Any, ours: Any, theirs: Any) -> Any:
        """Puts the cut rows in the place of their blends."""
        for row in np.flatnonzero(self.windows[:, 2:4].all(axis=1)):
            top, left, height, width, _ = self.windows[row]
            out, window = blended[row].reshape(-1, *self.sides), np.s_[:, top : top + height, left : left + width]
            out[...] = ours[row].reshape(out.shape)
            out[window] = theirs[row].reshape(out.shape)[window]
        return blended


class Boxes(NamedTuple):
    weights: NDArray[np.float64]  # the share of each row that is outside its box
    leaves: dict[Path, Box]

    def of(self, path: Path) -> Box | None:
        return self.leaves.get(path)


def shapes_of(leaves: Mapping[Path, Chunk]) -> dict[Path, TensorSpec] | None:
    """The leaves' specs, unless one that may be cut is not sure to have the same shape in every row."""
    specs = {}
    for path, leaf in leaves.items():
        specs[path], exact = describe(leaf)
        if (shape := specs[path].shape) is None or (len(shape) > 2 and (not exact or None in shape)):
            if len(leaf) > 1 or not leaf.ready:
                return None
            specs[path] = spec_of_leaf(leaf.take(np.zeros(1, np.int64)).rows()[0])
    return specs


@dataclasses.dataclass(eq=False)
class CutMix:
    alpha: float
    lineage: Lineage
    warned: bool = False

    def sides(self, specs: Mapping[Path, TensorSpec]) -> dict[Path, Any]:
        """`Box.sides` for each of the blended leaves that is cut. Raises if they cannot share a box."""
        found, doubts = dict[Path, Any](), []
        for path, spec in specs.items():
            if spec.shape is not None and len(spec.shape) > 2:
                planar = is_channels_first(spec, self.lineage)
                found[path] = (*spec.shape[-2:], 1) if planar else spec.shape[-3:]
                if looks_channels_first(spec.shape) and not planar:
                    doubts.append(
                        f"CutMix cuts {path_name(path)} as (height, width, channels), but its shape, {spec.shape}, "
                        "looks channels-first. Transpose it after mixup, or by Normalize(channels_first=True) in "
                        "the same pipeline, with no save between them."
                    )
        if not found and all(spec.shape is not None for spec in specs.values()):
            raise ValueError(
                "CutMix cuts leaves of shape (height, width, channels), but none of those that mixup blends has three "
                "axes. Give a grey picture or a spectrogram a last axis of 1."
            )
        if found:
            first, size = next(iter(found.items()))
            for path, spec in specs.items():
                if path in found and not could_agree(size[:2], found[path][:2]):
                    raise ValueError(
                        f"CutMix cuts one box from all of an element's pictures, but {path_name(first)} is {size[0]} × "
                        f"{size[1]} and {path_name(path)} is {found[path][0]} × {found[path][1]}."
                    )
                if spec.shape == size[:2]:
                    doubts.append(
                        f"CutMix blends {path_name(path)} rather than cutting it, since it has only two axes. If it is "
                        "a mask, apply one_hot to it first, or give it a last axis of 1."
                    )
        if doubts and not self.warned:
            self.warned = True
            for doubt in doubts:
                warn(doubt)
        return found

    def draw(self, specs: Mapping[Path, TensorSpec], draws: NDArray[Any]) -> Boxes:
        found = self.sides(specs)
        height, width, _ = next(iter(found.values()))
        windows = _native.cutmix_windows(np.ascontiguousarray(draws["key"]), height, width, self.alpha)
        windows[~draws["cut"]] = 0
        weights = 1 - windows[:, 2] * windows[:, 3] / max(height * width, 1)
        return Boxes(weights, {path: Box(windows, sides) for path, sides in found.items() if all(sides)})
