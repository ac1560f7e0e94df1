"""Checks to run on your own pipelines."""

from __future__ import annotations

import itertools as _itertools
import json as _json
import typing as _typing

from plait._core.arguments import integer as _integer
from plait._dataset import Dataset as _Dataset
from plait._inspect.difference import difference as _difference

__all__ = ["check_resume"]

_STEPS_IF_UNKNOWN = 100
_STEPS_OF_NEXT_EPOCH = 8


def check_resume(make_dataset: _typing.Callable[[], _Dataset[_typing.Any]], steps: int | None = None) -> None:
    """Asserts that a pipeline resumes exactly from every position.

    It runs one epoch and takes a state at each step. Each state goes through JSON into a newly made pipeline, which
    must give the rest of that epoch and then the start of the next. The time grows as the square of the steps.

    Args:
        make_dataset: Builds the pipeline anew, as a restarted program would.
        steps: How many elements to check. By default all of them, or up to 100 if their number is not known.

    Raises:
        AssertionError: It names the step of the state, the element that differs, and how.

    >>> plait.testing.check_resume(lambda: Dataset.range(10).shuffle().batch(3).prefetch())
    """
    if not callable(make_dataset):
        raise TypeError("check_resume needs a function that builds the dataset. Pass make, not make().")
    dataset = make_dataset()
    if not isinstance(dataset, _Dataset):
        raise TypeError(f"make_dataset must return a plait Dataset, not {type(dataset).__name__}.")
    if steps is None:
        # One step more than there are elements finds the end.
        steps = dataset.cardinality() + 1 if dataset.cardinality() >= 0 else _STEPS_IF_UNKNOWN
    limit = _integer("steps", steps, 0)
    with iter(dataset) as unbroken:
        elements, states = [], [unbroken.state_dict()]
        for element in _itertools.islice(unbroken, limit):
            elements.append(element)
            states.append(unbroken.state_dict())
        if len(elements) < limit:
            states.append(unbroken.state_dict())
    following = _next_epoch(dataset, unbroken.epoch)
    for step, state in enumerate(states):
        step, dataset = min(step, len(elements)), make_dataset()
        with iter(dataset) as resumed:
            resumed.load_state_dict(_json.loads(_json.dumps(state)))
            _expect(list(_itertools.islice(resumed, limit - step)), elements[step:], step, step, "")
        _expect(_next_epoch(dataset, resumed.epoch), following, step, 0, " of the next epoch")


def _next_epoch(dataset: _Dataset[_typing.Any], epoch: int) -> list[_typing.Any]:
    try:
        elements = iter(dataset)
    except ValueError:
        # A pipeline that is distributed over several replicas must be told its epoch.
        elements = iter(dataset.at_epoch(epoch + 1))
    with elements:
        return list(_itertools.islice(elements, _STEPS_OF_NEXT_EPOCH))


def _expect(found: list[_typing.Any], wanted: list[_typing.Any], step: int, first: int, epoch: str) -> None:
    resumed = f"Resumed after {step} elements,"
    for number, pair in enumerate(zip(found, wanted, strict=False), first):
        if how := _difference(*pair):
            raise AssertionError(f"{resumed} element {number}{epoch} differs from the unbroken run's: {how}.")
    if len(found) != len(wanted):
        more = "goes on" if len(found) > len(wanted) else "ends"
        raise AssertionError(
            f"{resumed} the dataset {more} at element {first + min(len(found), len(wanted))}{epoch}, unlike the "
            "unbroken run."
        )
