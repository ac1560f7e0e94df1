"""Elements that a stage for pictures would take without an error, and spoil."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from plait._core import structure
from plait._core.specs import Shape, TensorSpec, array_dtype, could_agree, dtype_name, number_rank
from plait._core.structure import Path
from plait._core.traits import Lineage

_PLACES = re.compile(r"b?box(es)?|[xy]_?(min|max)|key_?points?|landmarks?|polygons?|joints")
_EDGES = re.compile(r"[xy]_?(min|max)")
_CLASSES = re.compile(r"masks?|seg|segmentations?|segmap|labels?|annotations?|trimaps?|class(es)?|instances?")
_PICTURES = re.compile(r"images?|imgs?|pictures?|photos?")
_MOST_CHANNELS = 4


def _is_called(path: Path, names: re.Pattern[str]) -> bool:
    text = re.sub("(?<=[a-z])(?=[A-Z])", "_", "/".join(key for key in path if isinstance(key, str))).lower()
    return any(names.fullmatch(word) for word in (*re.findall("[a-z]+", text), *re.findall("[a-z_]+", text)))


def looks_channels_first(shape: Shape | None) -> bool:
    return shape is not None and len(shape) > 2 and (shape[-3] or 5) <= _MOST_CHANNELS < (shape[-1] or 5)


def is_channels_first(spec: TensorSpec, lineage: Lineage) -> bool:
    """Whether it is a picture that `Normalize` has given that layout."""
    shape: Any = spec.shape or ()
    if len(shape) < 3 or "float" not in dtype_name(spec.dtype):
        return False
    channels, *sides = (axis or math.inf for axis in shape[-3:])
    fitting = [made for made in lineage.channels_first if could_agree(shape[-3:], made)]
    # Where the axes that it was given are not all known, the channels must be the shortest.
    return any(None not in made or channels < min(sides) for made in fitting)


def looks_like_mask(path: Path, spec: TensorSpec) -> bool:
    return number_rank(spec) in (2, 3) and _is_called(path, _CLASSES)


def doubts(operator: str, specs: Any, chosen: Mapping[Path, bool], blends: bool, named: bool) -> Iterator[str]:
    """A warning for each chosen leaf that looks channels-first, or looks like a mask and would be interpolated.

    Args:
        chosen: The leaves that are worked on, and whether each is a mask.
        blends: The pictures' values are interpolated or changed.
        named: The user has named the pictures.
    """
    for path, spec in structure.leaves(specs):
        shape: Any = spec.shape or ()
        if path not in chosen:
            continue
        if len(shape) == 3 and looks_channels_first(shape):
            yield (
                f"{operator} takes the first two axes as the sides, but {structure.path_name(path)}, of shape {shape}, "
                "looks channels-first. Give it as (height, width, channels), and transpose it afterwards."
            )
        elif blends and not chosen[path] and array_dtype(spec.dtype).kind in "iub":
            plane = not named and shape[2:] == (1,) and not _all_alike(specs, chosen)
            if plane or (_is_called(path, _CLASSES) and (shape[2:] in ((), (1,)) or not _is_called(path, _PICTURES))):
                yield (
                    f"{operator} interpolates {structure.path_name(path)}, which looks like a mask, so it would gain "
                    f"classes that it lacks. Pass masks=[{structure.key_of(path)!r}]."
                )


def places_left(operator: str, specs: Any, moved: Container[Path], advice: str) -> Iterator[str]:
    """A warning if leaves that are named as boxes or points are not among those that are moved."""
    places = []
    for path, spec in structure.leaves(specs):
        kind = array_dtype(spec.dtype).kind
        # A lone integer is a count or a number, as in "num_boxes".
        numbers = kind == "f" or (kind in "iu" and (spec.shape != () or _is_called(path, _EDGES)))
        if numbers and path not in moved and _is_called(path, _PLACES):
            places.append(structure.path_name(path))
    if places:
        yield (
            f"{operator} leaves {', '.join(places[:4])} unchanged, so boxes or points there no longer fit the "
            f"picture. Drop them before it if you do not use them, or {advice}."
        )


def _all_alike(specs: Any, chosen: Mapping[Path, bool]) -> bool:
    """Whether all the pictures have the same channels and dtype, as a pair of grey photographs does."""
    forms = {(spec.shape and spec.shape[2:], spec.dtype) for path, spec in structure.leaves(specs) if path in chosen}
    return len(forms) == 1
