"""The steps that choose among others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait import _native
from plait._core.arguments import integer
from plait._steps.arguments import Values, as_interpolation, finite
from plait._steps.base import Form, Misfit, Step, Traits, as_steps, result_of
from plait._steps.colour import recoloured
from plait._steps.geometry import Geometric


class _Policy(Geometric):
    num_magnitude_bins: int

    def _keep_shared(self, bins: Any, interpolation: Any, fill: Any, mask_fill: Any) -> None:
        self._keep(num_magnitude_bins=integer("num_magnitude_bins", bins, 2, 2**31))
        self._keep(interpolation=as_interpolation(interpolation))
        self._keep_fills(fill, mask_fill)

    def _result(self, form: Form) -> Form:
        return self._filled(form if form.mask else recoloured(form, self))


class RandAugment(_Policy):
    """Applies `num_ops` of fourteen operations, each drawn anew, at one `magnitude`.

    They are nothing, shears, shifts, a turn, brightness, colour, contrast, sharpness, posterize, solarize,
    autocontrast and equalize. Masks and boxes follow those that move pixels.

    Args:
        magnitude: From 0, where only the last two change anything, to ``num_magnitude_bins - 1``.
        fill: The value of empty pixels, or one for each channel; by default 0. Masks get `mask_fill`.

    >>> pictures = Dataset.from_tensors(np.full((8, 8, 3), 255, np.uint8))
    >>> int(next(iter(pictures.augment(RandAugment(magnitude=0)))).min())
    255
    """

    __module__ = "plait.image"
    num_ops: int
    magnitude: int

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: str = "nearest",
        fill: Values | None = None,
        *,
        mask_fill: float | None = None,
    ) -> None:
        most = integer("num_magnitude_bins", num_magnitude_bins, 2) - 1
        self._keep(num_ops=integer("num_ops", num_ops, 0, 1000), magnitude=integer("magnitude", magnitude, 0, most))
        self._keep_shared(num_magnitude_bins, interpolation, fill, mask_fill)

    def _build(self) -> _native.Step:
        bins = self.num_magnitude_bins
        return _native.Step.rand_augment(self.num_ops, self.magnitude, bins, self._interpolation(), self._fill())


class TrivialAugmentWide(_Policy):
    """Applies one of `RandAugment`'s operations, at a random magnitude from a wider range.

    >>> pictures = Dataset.from_tensors(np.zeros((8, 8, 3), np.uint8))
    >>> next(iter(pictures.augment(TrivialAugmentWide()))).shape
    (8, 8, 3)
    """

    __module__ = "plait.image"

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: str = "nearest",
        fill: Values | None = None,
        *,
        mask_fill: float | None = None,
    ) -> None:
        self._keep_shared(num_magnitude_bins, interpolation, fill, mask_fill)

    def _build(self) -> _native.Step:
        return _native.Step.trivial_augment_wide(self.num_magnitude_bins, self._interpolation(), self._fill())


class RandomApply(Step):
    """With probability `p`, applies all of these steps, which may also be those of `plait.audio`.

    >>> flip = plait.image.RandomHorizontalFlip(1)
    >>> next(iter(Dataset.from_tensors([[1, 2]]).augment(RandomApply([flip], p=0)))).tolist()
    [[1, 2]]
    """

    __module__ = "plait.image"
    transforms: tuple[Step, ...]
    p: float

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        self._keep(transforms=as_steps("transforms", transforms), p=finite("p", p, 0, 1))
        if not self.transforms:
            raise ValueError("transforms is empty, so RandomApply would do nothing.")

    @property
    def _traits(self) -> Traits:  # type: ignore[override]
        each = [step._traits for step in self.transforms]
        return each[0]._replace(
            draws=True, moves=any(one.moves for one in each), planar=all(one.planar for one in each)
        )

    def _build(self) -> _native.Step:
        return _native.Step.random_apply([step._build() for step in self.transforms], self.p)

    def _result(self, form: Form) -> Form:
        after = result_of(self.transforms, form)
        if any(getattr(after, name) != getattr(form, name) for name in ("medium", "normalized", "planar", "dtype")):
            raise Misfit("would differ in kind between elements, since RandomApply holds Normalize or LogMel.")

        def either(ours: Any, theirs: Any) -> Any:
            return ours and tuple(a if a == b else None for a, b in zip(ours, theirs, strict=True))

        return form._replace(lead=either(form.lead, after.lead), sides=either(form.sides, after.sides))

    def _check_boxes(self) -> None:
        for step in self.transforms:
            step._check_boxes()
