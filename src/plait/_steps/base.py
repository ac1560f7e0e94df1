"""What all steps share."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _native
from plait._core.specs import Shape, TensorSpec

ARITHMETIC = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))


class Medium(enum.Enum):
    PICTURE = "pictures, as (height, width, channels) or (frames, height, width, channels)"
    SOUND = "sound, as (samples, channels) or (stems, samples, channels)"
    SPECTROGRAM = "spectrograms, as (mels, frames) or (channels, mels, frames)"


class Misfit(Exception):
    """A step cannot take a leaf. The text has no subject, since whoever runs the step knows the leaf's name."""


class Form(NamedTuple):
    """What is known of a leaf between two steps. None stands for what is not.

    Attributes:
        lead: The leading axes: a clip's frames, a sound's stems, or a spectrogram's stems and channels. None if even
            the rank is unknown.
        sides: Height and width, or samples, or mels and frames.
        channels: The channel axis of a picture or a sound, or () if it has none.
        planar: The channels come before the sides.
    """

    medium: Medium
    dtype: Any = None
    lead: Shape | None = None
    sides: Shape = (None, None)
    channels: Shape = (None,)
    mask: bool = False
    planar: bool = False
    normalized: bool = False

    @property
    def spec(self) -> TensorSpec:
        inner = (*self.channels, *self.sides) if self.planar else (*self.sides, *self.channels)
        return TensorSpec(None if self.lead is None else (*self.lead, *inner), self.dtype)

    @property
    def axes(self) -> _native.Axes:
        return _native.Axes(bool(self.lead), self.mask, self.planar)

    @property
    def channel_count(self) -> int | None:
        return self.channels[0] if self.channels else 1

    def require_dtype(self, dtypes: Sequence[np.dtype[Any]], step: Step) -> None:
        if self.dtype is not None and self.dtype not in dtypes:
            *others, last = map(str, dtypes)
            raise Misfit(f"is {self.dtype}, but {type(step).__name__} takes {', '.join(others)} or {last}.")

    def require_channels(self, count: int, what: str) -> None:
        """Raises unless so many values will do for its channels."""
        if count != 1 and self.channel_count not in (None, count):
            raise Misfit(f"has {self.channel_count} channels, but {what} has {count} values.")


class Traits(NamedTuple):
    takes: Medium = Medium.PICTURE
    moves: bool = False  # it moves pixels, so that masks and boxes must move too
    planar: bool = False  # it can follow ``channels_first``
    clips_only: bool = False
    draws: bool = True
    sample_rate: int | None = None  # that its sound must have


class Step:
    """Immutable. Its attributes are its arguments, as plain data. Users see no other name, so its own are private."""

    _traits = Traits()

    def _keep(self, **arguments: Any) -> None:
        vars(self).update(arguments)

    def _build(self) -> _native.Step:
        raise NotImplementedError

    def _result(self, form: Form) -> Form:
        """What it makes of a leaf. Raises `Misfit`."""
        return form

    def _check_boxes(self) -> None:
        """Raises ValueError if it cannot move boxes."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A step cannot be changed. Make a new {type(self).__name__}.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        """States and fingerprints hold this text. Defaults are left out, so that a new argument changes none."""
        parameters = inspect.signature(type(self)).parameters
        given = [
            f"{name}={value.name if isinstance(value, np.dtype) else repr(value)}"
            for name, value in vars(self).items()
            if name not in parameters or not _is_default(value, parameters[name].default)
        ]
        return f"{type(self).__name__}({', '.join(given)})"


def _is_default(value: Any, default: Any) -> bool:
    return default is not inspect.Parameter.empty and bool(value == default)


def result_of(steps: Iterable[Step], form: Form) -> Form:
    """What the steps make of a leaf, in turn. Raises `Misfit`."""
    for step in steps:
        name, traits = type(step).__name__, step._traits
        if traits.takes is not form.medium:
            raise Misfit(f"is a {form.medium.name.lower()} when it reaches {name}, which takes {traits.takes.value}.")
        if form.planar and not traits.planar:
            raise Misfit(f"is channels-first when it reaches {name}. Only RandomErasing can follow channels_first.")
        if traits.moves or not form.mask:
            form = step._result(form)
    return form


def as_steps(name: str, steps: Any) -> tuple[Step, ...]:
    if isinstance(steps, Step | str) or not isinstance(steps, Iterable):
        raise TypeError(f"{name} must be a list of steps, not {steps!r}.")
    for step in (found := tuple(steps)):
        if isinstance(step, type) and issubclass(step, Step):
            raise TypeError(f"{step.__name__} is a class. Pass an instance of it: {step.__name__}(...).")
        if not isinstance(step, Step):
            advice = "Unpack a list with *." if isinstance(step, list | tuple) else "Use random_map for your own code."
            raise TypeError(
                f"{name} must be steps from plait.image, plait.audio or plait.video, not "
                f"{type(step).__module__}.{type(step).__qualname__}. {advice}"
            )
    return found
