"""Elements that `random_crop` would take without an error, and spoil."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from plait._core import structure
from plait._core.specs import array_dtype
from plait._core.structure import Path

_PLACES = re.compile(r"b?box(es)?|[xy]_?(min|max)|key_?points?|landmarks?|polygons?|joints")
_EDGES = re.compile(r"[xy]_?(min|max)")
_CLASSES = re.compile(r"masks?|seg|segmentations?|segmap|labels?|annotations?|trimaps?|class(es)?|instances?")
_PICTURES = re.compile(r"images?|imgs?|pictures?|photos?")
_MOST_CHANNELS = 4


def _is_called(path: Path, names: re.Pattern[str]) -> bool:
    text = re.sub("(?<=[a-z])(?=[A-Z])", "_", "/".join(key for key in path if isinstance(key, str))).lower()
    return any(names.fullmatch(word) for word in (*re.findall("[a-z]+", text), *re.findall("[a-z_]+", text)))


def doubts(specs: Any, chosen: Mapping[Path, bool], resizes: bool, named: bool) -> Iterator[str]:
    """A warning for each.

    Args:
        chosen: The leaves that are cut, and whether each is a mask.
        named: The user has named the images.
    """
    places = []
    for path, spec in structure.leaves(specs):
        shape: Any = spec.shape or ()
        name, kind = structure.path_name(path), array_dtype(spec.dtype).kind
        if path not in chosen:
            # A lone integer is a count or a number, as in "num_boxes".
            numbers = kind == "f" or (kind in "iu" and (spec.shape != () or _is_called(path, _EDGES)))
            places += [name] * (numbers and _is_called(path, _PLACES))
        elif len(shape) == 3 and (shape[0] or 5) <= _MOST_CHANNELS < (shape[-1] or 5):
            yield (
                f"random_crop cuts the first two axes, but {name}, of shape {shape}, looks channels-first. Crop it as "
                "(height, width, channels), and transpose it afterwards."
            )
        elif resizes and not chosen[path] and kind in "iub":
            plane = not named and shape[2:] == (1,) and not _all_alike(specs, chosen)
            if plane or (_is_called(path, _CLASSES) and (shape[2:] in ((), (1,)) or not _is_called(path, _PICTURES))):
                key = path[0] if len(path) == 1 else path
                yield (
                    f"random_crop interpolates {name}, which looks like a mask, so it would gain classes that it "
                    f"lacks. Pass masks=[{key!r}]."
                )
    if places:
        yield (
            f"random_crop leaves {', '.join(places[:4])} unchanged, so boxes or points there no longer fit the "
            "picture. Drop them before it if you do not use them, or crop in a random_map that moves them too."
        )


def _all_alike(specs: Any, chosen: Mapping[Path, bool]) -> bool:
    """Whether all the pictures have the same channels and dtype, as a pair of grey photographs does."""
    forms = {(spec.shape and spec.shape[2:], spec.dtype) for path, spec in structure.leaves(specs) if path in chosen}
    return len(forms) == 1
