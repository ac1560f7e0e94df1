"""What records hold, and the spec that follows from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from plait import _native
from plait._core.errors import ParseError
from plait._core.specs import as_dtype, dtype_name
from plait._formats.example.features import FixedLenFeature, FixedLenSequenceFeature, VarLenFeature
from plait._formats.example.fields import KIND_DTYPES, Kind


class KeyStats(NamedTuple):
    """One key over all the records."""

    records: int  # that have the key
    kinds: tuple[int, int, int, int]  # Features of each `Kind`; for a feature list, steps
    lengths: tuple[int, int]  # the least and most values in a Feature that has a kind
    steps: tuple[int, int]  # for a feature list, the least and most steps

    @property
    def typed(self) -> list[Kind]:
        """The kinds that it was seen with."""
        return [kind for kind in KIND_DTYPES if self.kinds[kind]]

    @property
    def dtype(self) -> Any:
        """The dtype of its commonest kind. It must have one."""
        return KIND_DTYPES[max(self.typed, key=self.kinds.__getitem__)]

    def merged(self, other: KeyStats) -> KeyStats:
        def span(*ranges: tuple[int, int]) -> tuple[int, int]:
            return min(least for least, _ in ranges), max(most for _, most in ranges)

        none, text, floats, ints = (a + b for a, b in zip(self.kinds, other.kinds, strict=True))
        lengths = span(*[stats.lengths for stats in (self, other) if stats.typed] or [(0, 0)])
        return KeyStats(
            self.records + other.records, (none, text, floats, ints), lengths, span(self.steps, other.steps)
        )


class Survey(NamedTuple):
    records: int
    foreign: int  # records that are neither an Example nor a SequenceExample
    first_foreign: int | None
    features: dict[str, KeyStats]
    lists: dict[str, KeyStats]

    @classmethod
    def of(cls, report: Any) -> Survey:
        """From what `_native.Surveyor.report` gives, or from a survey that has been through JSON."""
        records, foreign, first_foreign, *maps = report
        features, lists = (
            {key: KeyStats._make([count, *map(tuple, rest)]) for key, (count, *rest) in keys.items()} for keys in maps
        )
        return cls(int(records), int(foreign), first_foreign, features, lists)

    @classmethod
    def of_records(cls, records: _native.Spans) -> Survey:
        surveyor = _native.Surveyor()
        surveyor.add(records)
        return cls.of(surveyor.report())

    @property
    def is_foreign(self) -> bool:
        """Whether the records, but for a few strays, are some other message."""
        keys = [*self.features.items(), *self.lists.items()]
        if 2 * self.foreign > self.records or (self.foreign and not keys):
            return True
        # A message that wraps Examples parses as one whose keys are whole serialized entries, with no values.
        return not any(stats.typed for _, stats in keys) and not all(key.isprintable() for key, _ in keys)

    def including(self, records: _native.Spans) -> Survey:
        """The survey with more records."""
        more = Survey.of_records(records)
        features, lists = (
            {**ours, **{key: ours[key].merged(stats) if key in ours else stats for key, stats in theirs.items()}}
            for ours, theirs in ((self.features, more.features), (self.lists, more.lists))
        )
        return Survey(self.records + more.records, self.foreign + more.foreign, self.first_foreign, features, lists)

    def spec(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The features and sequence features that fit every Example, keys sorted.

        A key that never has a kind is left out, and one with several gets its commonest.
        """
        features, lists, examples = {}, {}, self.records - self.foreign
        for key, stats in sorted(self.features.items()):
            if stats.typed:
                dtype, shape = _usual(stats)
                always = sum(stats.kinds[1:]) >= examples and shape is not None
                features[key] = FixedLenFeature(shape, dtype) if always else VarLenFeature(dtype)
        for key, stats in sorted(self.lists.items()):
            if stats.typed:
                dtype, shape = _usual(stats)
                dense = shape is not None and not stats.kinds[Kind.NONE]
                lists[key] = (
                    FixedLenSequenceFeature(shape, dtype, stats.records < examples) if dense else VarLenFeature(dtype)
                )
        return features, lists if self.lists else None


def _usual(stats: KeyStats) -> tuple[Any, tuple[int, ...] | None]:
    """The commonest dtype, and the shape if the length never varies."""
    least, most = stats.lengths
    shape = None if least != most or not least else () if least == 1 else (least,)
    return stats.dtype, shape


def feature_source(feature: Any) -> str:
    """Python that builds one of the specs that a survey gives."""
    dtype = dtype_name(as_dtype(feature.dtype))
    arguments = [
        *([repr(feature.shape)] if hasattr(feature, "shape") else []),
        dtype if dtype == "bytes" else f"np.{dtype}",
    ]
    if getattr(feature, "allow_missing", False):
        arguments.append("allow_missing=True")
    return f"{type(feature).__name__}({', '.join(arguments)})"


def spec_source(features: Mapping[str, Any], lists: Mapping[str, Any] | None) -> str:
    """A call of `parse` to paste."""
    blocks = [
        "{\n" + "".join(f"    {key!r}: {feature_source(f)},\n" for key, f in spec.items()) + "}"
        for spec in (features, lists)
        if spec is not None
    ]
    return f"parse({', '.join(blocks)})"


def foreign_error(path: str | None, record: int | None) -> ParseError:
    reason = "the record is not an Example or a SequenceExample, so parse cannot read it. Decode its bytes in a map."
    return ParseError(reason, path, record)
