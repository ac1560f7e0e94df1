"""The feature specs.

They are named tuples that check nothing until they are used, since much code builds its spec anew for each record.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple


class FixedLenFeature(NamedTuple):
    """A feature with the same number of values in every record.

    Args:
        shape: What the values are reshaped to; ``()`` for one value.
        dtype: ``np.int64``, ``np.float32`` or `bytes`.
        default_value: For records that lack the feature, with as many values as the shape.

    >>> from plait.io import parse_single_example, serialize_example
    >>> parse_single_example(serialize_example({"x": [1, 2]}), {"x": FixedLenFeature((2,), np.int64)})
    {'x': array([1, 2])}
    """

    shape: Any
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature with any number of values: a 1-D array alone, and `Ragged` in a batch.

    >>> from plait.io import parse_example, serialize_example
    >>> records = [serialize_example({"x": [1, 2]}), serialize_example({})]
    >>> parse_example(records, {"x": VarLenFeature(np.int64)})
    {'x': Ragged(values=array([1, 2]), row_splits=array([0, 2, 2]))}
    """

    dtype: Any


class _Ragged(NamedTuple):
    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = None
    validate: bool = False


class RaggedFeature(_Ragged):
    """As `VarLenFeature`, optionally read from another key, and cut into rows by other features.

    Args:
        value_key: The key in the record, if it is not the key in the spec.
        partitions: How the values are cut into rows, outermost first: any of the classes below.
        row_splits_dtype: Kept for TensorFlow's signature; row splits are always int64.
        validate: Kept for TensorFlow's signature; partitions are always checked.

    >>> from plait.io import parse_single_example, serialize_example
    >>> spec = {"rows": RaggedFeature(np.int64, "x", [RaggedFeature.RowLengths("n")])}
    >>> parse_single_example(serialize_example({"x": [1, 2, 3], "n": [2, 1]}), spec)
    {'rows': Ragged(values=array([1, 2, 3]), row_splits=array([0, 2, 3]))}
    """

    __slots__ = ()

    class RowSplits(NamedTuple):
        """The feature that holds where each row starts, and then where the last one ends."""

        key: str

    class RowLengths(NamedTuple):
        """The feature that holds each row's length."""

        key: str

    class RowStarts(NamedTuple):
        """The feature that holds where each row starts."""

        key: str

    class RowLimits(NamedTuple):
        """The feature that holds where each row ends."""

        key: str

    class ValueRowIds(NamedTuple):
        """The feature that holds each value's row number."""

        key: str

    class UniformRowLength(NamedTuple):
        """Every row has this length."""

        length: int


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of one shape: a SequenceExample's feature list, or an Example's values cut into steps.

    Args:
        allow_missing: Read a missing feature as no steps. An Example's spec must set it.
        default_value: What `parse_example` pads with. A feature list takes none.

    >>> from plait.io import parse_single_example, serialize_example
    >>> spec = {"xy": FixedLenSequenceFeature((2,), np.int64, allow_missing=True)}
    >>> parse_single_example(serialize_example({"xy": [1, 2, 3, 4]}), spec)["xy"].tolist()
    [[1, 2], [3, 4]]
    """

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class RawFeature(NamedTuple):
    """A bytes feature that holds an array's raw bytes, as ``array.tobytes()`` gives them. One axis may be None.

    >>> from plait.io import parse_single_example, serialize_example
    >>> parse_single_example(serialize_example({"x": bytes([1, 2, 3, 4])}), {"x": RawFeature((None, 2), np.uint8)})
    {'x': array([[1, 2],
           [3, 4]], dtype=uint8)}
    """

    shape: Any
    dtype: Any


class _Labels(NamedTuple):
    classes: tuple[Any, ...] | range
    sep: str | bytes | None
    on_empty: str


class LabelsFeature(_Labels):
    """Labels as a float32 multi-hot row, in the order of `classes`. Labels outside `classes` are dropped.

    Args:
        classes: Integers or text. A record may hold either: the text ``"17"`` is the class 17.
        sep: Splits each string into several labels.
        on_empty: For a record that is left with no label: ``"warn"``, ``"raise"`` or ``"ignore"``. Its row is zeros.

    >>> from plait.io import parse_single_example, serialize_example
    >>> parse_single_example(serialize_example({"y": "0#3"}), {"y": LabelsFeature(range(4), sep="#")})
    {'y': array([1., 0., 0., 1.], dtype=float32)}
    """

    __slots__ = ()

    def __new__(
        cls, classes: Iterable[Any], *, sep: str | bytes | None = None, on_empty: str = "warn"
    ) -> LabelsFeature:
        if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
            raise TypeError(f"classes must be a list of labels in order, such as range(10), not {classes!r}.")
        return super().__new__(cls, classes if isinstance(classes, range) else tuple(classes), sep, on_empty)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.classes,), {"sep": self.sep, "on_empty": self.on_empty}
