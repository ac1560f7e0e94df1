"""How node classes get their fields."""

import dataclasses
from typing import Any, TypeVar

T = TypeVar("T")


def _initialize(self: Any, *values: Any, **named: Any) -> None:
    names, defaults = self._stage_fields
    given = {**defaults, **dict(zip(names, values, strict=False)), **named}
    if len(values) > len(names) or given.keys() != {*names, *defaults}:
        raise TypeError(f"{type(self).__name__} takes {', '.join(names)}.")
    self.__dict__.update(given)


def _refuse_change(self: Any, name: str, value: Any) -> None:
    raise dataclasses.FrozenInstanceError(f"A node is immutable, so {name} cannot be set.")


def stage(cls: type[T]) -> type[T]:
    """Makes a node class a frozen dataclass that compares by identity.

    A file cache's fingerprint hashes the fields in order. One that only tunes how the stage runs is declared with
    ``field(compare=False)``, and one that is added after a release with ``field(default=..., kw_only=True)``, which
    counts only when it is set.

    All share one ``__init__``: the code that `dataclasses` would compile for each adds up to a slower start.
    """
    made: Any = cls
    made.__doc__ = cls.__doc__ or cls.__name__
    dataclasses.dataclass(init=False, eq=False, repr=False)(made)
    fields = dataclasses.fields(made)
    defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
    made._stage_fields = [field.name for field in fields if not field.kw_only], defaults
    made.__init__, made.__setattr__ = _initialize, _refuse_change
    return cls
