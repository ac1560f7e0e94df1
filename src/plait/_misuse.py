"""Calls on the class that belong on an instance, and the other way round, which would otherwise fail obscurely."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

from plait._core.depth import explain_depth

C = TypeVar("C", bound=type)

_SEVERAL = {
    "zip": "a, b",
    "product": "a, b",
    "mix": "[a, b]",
    "sample_from_datasets": "[a, b]",
    "choose_from_datasets": "[a, b], choices",
}


class _Source:
    """A static method that refuses to be called on an instance, whose pipeline it would drop."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = self.__wrapped__ = function

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        if instance is None:
            return self.function
        name = self.function.__name__

        @functools.wraps(self.function)
        def refuse(*arguments: Any, **keywords: Any) -> Any:
            example = f"Dataset.{name}({_SEVERAL.get(name, '...')}).batch(8)"
            raise TypeError(
                f"{name} starts a new pipeline, so calling it on a dataset would drop that dataset. Call it on "
                f"the class, first: {example}"
            )

        return refuse


def _needs_instance(cls: type, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if not (arguments and isinstance(arguments[0], cls)):
            name = method.__name__
            raise TypeError(
                f"{name} is called on a dataset, not on the class. Start with a source: "
                f"Dataset.from_generator(make).{name}(...)"
            )
        try:
            return method(*arguments, **keywords)
        except RecursionError as error:
            explain_depth(arguments[0]._node, error)  # type: ignore[attr-defined]
            raise

    return checked


def explains_misuse(cls: C) -> C:
    """Guards each public method and static method of a class."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, staticmethod):
            setattr(cls, name, _Source(member.__func__))
        elif isinstance(member, types.FunctionType):
            setattr(cls, name, _needs_instance(cls, member))
    return cls
