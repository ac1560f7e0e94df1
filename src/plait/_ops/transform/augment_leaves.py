"""Which leaves of an element `augment` works on, and what it takes their axes to be."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from plait._core import structure
from plait._core.specs import TensorSpec, could_agree, dtype_name, number_rank
from plait._core.structure import Path, path_name
from plait._core.traits import Lineage
from plait._ops.transform.picture_traps import doubts, is_channels_first, looks_like_mask, places_left
from plait._steps.base import Form, Medium, Step
from plait._steps.boxes import Boxes

# A last axis of up to so many holds boxes, points or channels, and is not a picture's width or a sound's length.
_FEW = 8
_LONG = 1000  # samples


class Naming(NamedTuple):
    """The arguments of `augment` that name leaves."""

    keys: tuple[Any, ...] | None
    masks: tuple[Any, ...]
    boxes: Boxes | None


class Chosen(NamedTuple):
    """The leaves that are worked on. Masks come last in `forms`, and `boxes` has the boxes and then their fields."""

    forms: dict[Path, Form]
    boxes: list[Path]


def box_paths(tree: Any, boxes: Boxes | None) -> list[Path]:
    if boxes is None:
        return []
    first, *fields = (structure.require(tree, key, "augment") for key in (boxes.key, *boxes.fields))
    known = [path for path, _ in structure.leaves(tree)]
    if first not in known:
        raise ValueError(f"The boxes must be one array, of shape (boxes, 4), but {path_name(first)} holds several.")
    return [first, *(path for path in known if path != first and structure.under(path, fields))]


def _ranks(first: Step) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ranks that the step is made for, and all that it takes."""
    if first._traits.takes is Medium.PICTURE:
        return ((4,), (4,)) if first._traits.clips_only else ((3, 4), (2, 3, 4))
    return ((2, 3), (1, 2, 3)) if first._traits.takes is Medium.SOUND else ((2, 3, 4), (2, 3, 4))


def _is_flat(spec: TensorSpec) -> bool:
    return number_rank(spec) == 1 and "float" in dtype_name(spec.dtype)


def _only_fit(specs: dict[Path, TensorSpec], first: Step) -> Path:
    (usual, taken), medium = _ranks(first), first._traits.takes
    possible = [path for path, spec in specs.items() if number_rank(spec) in (*taken, None)]
    likely = [path for path in possible if number_rank(specs[path]) in (*usual, None)]
    likely = [path for path in likely if medium is Medium.PICTURE or "float" in dtype_name(specs[path].dtype)]
    fitting, name = likely or possible, type(first).__name__
    if medium is Medium.SOUND and len(likely) == 1 and (shape := specs[likely[0]].shape):
        # Floats with one axis are a label beside a longer sound, and the sound beside a shorter table of labels.
        flat = {path: specs[path].shape[0] for path in possible if _is_flat(specs[path])}  # type: ignore[index]
        fitting += [path for path, length in flat.items() if shape[-2] and (length or math.inf) > max(shape[-2], _LONG)]
    if len(fitting) > 1:
        raise ValueError(
            f"augment will not guess which of {', '.join(map(path_name, fitting[:4]))} to give {name}. Name them in "
            f"keys=[...]{', and any masks in masks=[...]' * (medium is Medium.PICTURE)}."
        )
    if not fitting:
        found = ", ".join(f"{path_name(path)} is {spec}" for path, spec in [*specs.items()][:6])
        raise ValueError(
            f"augment finds nothing for {name}, which takes {medium.value}{': ' * bool(found)}{found}."
            f"{' Put decode first.' * any(spec.dtype is bytes for spec in specs.values())}"
        )
    return fitting[0]


def _named(specs: dict[Path, TensorSpec], parts: list[Path], ranks: tuple[int, ...], first: Step) -> list[Path]:
    found: list[Path] = []
    for part in parts:
        inside = [
            path for path in specs if structure.under(path, [part]) and number_rank(specs[path]) in (*ranks, None)
        ]
        if not inside:
            what = f"is {specs[part]}" if part in specs else "holds no such leaf"
            raise ValueError(
                f"{type(first).__name__} takes {first._traits.takes.value}, but {path_name(part)} {what}."
                f"{' Put decode first.' * (part in specs and specs[part].dtype is bytes)}"
            )
        found += inside
    return found


def _picture_form(spec: TensorSpec, mask: bool, clip: Form | None, planar: bool) -> Form:
    if (shape := spec.shape) is None:
        return Form(Medium.PICTURE, spec.dtype, mask=mask)
    # Beside a clip, three axes are frames and sides, unless only the first two can be the sides.
    framed = clip and len(shape) == 3 and (could_agree(shape[1:], clip.sides) or not could_agree(shape[:2], clip.sides))
    frames = int(len(shape) == 4 or bool(framed))
    inner = shape[frames:]
    sides, channels = (inner[1:], inner[:1]) if planar else (inner[:2], inner[2:])
    return Form(Medium.PICTURE, spec.dtype, shape[:frames], sides, channels, mask, planar, planar)


def _sound_form(path: Path, spec: TensorSpec, medium: Medium) -> Form:
    shape = spec.shape
    if medium is Medium.SPECTROGRAM:
        return Form(medium, spec.dtype, shape and shape[:-2], shape[-2:] if shape else (None, None), ())
    if shape is None:
        return Form(medium, spec.dtype, sides=(None,))
    if len(shape) > 1 and (shape[-2] or 2 * _FEW) <= _FEW and (shape[-1] or 0) > 8 * _FEW:
        raise ValueError(
            f"augment takes {medium.value}, but {path_name(path)}, of shape {shape}, has its samples last. Transpose "
            "it first."
        )
    stems = int(len(shape) == 3)
    return Form(medium, spec.dtype, shape[:stems], shape[stems : stems + 1], shape[stems + 1 :])


def choose(tree: Any, naming: Naming, first: Step, moves: bool, lineage: Lineage) -> Chosen:
    """The leaves among a structure of specs, for steps that start with this one. Raises ValueError if in doubt."""
    boxes, medium = box_paths(tree, naming.boxes), first._traits.takes
    keys, masks = ([structure.require(tree, key, "augment") for key in given or ()] for given in naming[:2])
    if both := [path for path in [*keys, *boxes] if path in masks] or [path for path in keys if path in boxes]:
        raise ValueError(f"augment has {structure.key_of(both[0])!r} in more than one of keys, masks and boxes.")
    specs = {path: spec for path, spec in structure.leaves(tree) if path not in boxes}
    masked = _named(specs, masks, (2, 3, 4), first)
    others = {path: spec for path, spec in specs.items() if not structure.under(path, masks)}
    paths = [_only_fit(others, first)] if naming.keys is None else _named(others, keys, _ranks(first)[1], first)
    if medium is not Medium.PICTURE:
        return Chosen({path: _sound_form(path, specs[path], medium) for path in paths}, [])
    forms = {path: _picture_form(specs[path], False, None, is_channels_first(specs[path], lineage)) for path in paths}
    if naming.keys is None and moves:
        for path, spec in others.items():
            plane: Any = number_rank(spec) == 2 and path not in forms and spec.shape
            if plane and could_agree(plane, forms[paths[0]].sides) and (plane[1] or 2 * _FEW) > _FEW:
                raise ValueError(
                    f"augment will not guess whether {path_name(path)}, of shape {plane}, is a picture, a mask or "
                    "neither. Name the pictures in keys=[...] and the masks in masks=[...]."
                )
    clip = next((form for form in forms.values() if form.lead), Form(medium) if first._traits.clips_only else None)
    return Chosen(forms | {path: _picture_form(specs[path], True, clip, False) for path in masked}, boxes)


def warnings_for(tree: Any, chosen: Chosen, naming: Naming, moves: bool) -> Iterator[str]:
    """Warnings of the leaves that the steps would spoil, or leave out of line with the pictures."""
    last = {path: form.mask for path, form in chosen.forms.items() if not form.planar and not form.lead}
    yield from doubts("augment", tree, last, True, naming.keys is not None)
    if not moves:
        return
    moved = {*chosen.forms, *chosen.boxes}
    yield from places_left("augment", tree, moved, "name the boxes: boxes=plait.image.Boxes(key, format)")
    sides = next(iter(chosen.forms.values())).sides
    for path, spec in structure.leaves(tree):
        if path not in moved and looks_like_mask(path, spec) and could_agree(spec.shape[:2], sides):
            yield (
                f"augment leaves {path_name(path)} unchanged, so if it is a mask, it no longer fits the picture. Pass "
                f"masks=[{structure.key_of(path)!r}]."
            )
