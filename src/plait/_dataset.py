"""`Dataset`: each method is a docstring and a delegation to an operator in `_ops`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar, final

import numpy as np

from plait._core import structure
from plait._core.arguments import AUTOTUNE
from plait._core.node import Node
from plait._iterator import Iterator
from plait._misuse import explains_misuse
from plait._ops import access, batch, epoch, files, mixup, parse, prefetch, product, repeat, sequence, shuffle, sources
from plait._ops import generator as generators
from plait._ops import map as mapping
from plait._ops import slice as slicing
from plait._ops import zip as zipping

T_co = TypeVar("T_co", covariant=True)


def node_of(dataset: Any, what: str) -> Node:
    """The node of an argument that must be a dataset."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{what} must be a plait Dataset, not {type(dataset).__module__}.{type(dataset).__name__}.")
    return dataset._node


def _tree(operator: str, arguments: tuple[Any, ...]) -> Any:
    """The structure of nodes for datasets given one by one, or as one tuple, list or dict."""
    given = arguments[0] if len(arguments) == 1 else arguments
    tree = structure.map_leaves(
        lambda leaf: node_of(leaf, f"Each input of {operator}"), tuple(given) if isinstance(given, list) else given
    )
    if next(structure.leaves(tree), None) is None:
        raise TypeError(f"{operator} needs at least one dataset.")
    return tree


@final
@explains_misuse
class Dataset(Generic[T_co]):
    """An immutable pipeline. Start one with a source, chain operators, and loop over it; each loop is an epoch.

    >>> for batch in Dataset.range(5).map(lambda x: x * x).batch(3):
    ...     print(batch)
    [0 1 4]
    [ 9 16]
    """

    __module__ = "plait"

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError(
                "Start a Dataset with a source, such as Dataset.from_tensor_slices(...) or TFRecordDataset(...)."
            )
        self._node = node

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset[Any]:
        """The rows of an array, or of a tuple or dict of arrays. They are not copied, so a memory map stays on disk.

        >>> Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "name": ["a", "b"]})[1]
        {'x': array([3, 4]), 'name': 'b'}
        """
        return Dataset(sources.from_tensor_slices(tensors))

    @staticmethod
    def from_tensors(tensors: Any) -> Dataset[Any]:
        """One element.

        >>> list(Dataset.from_tensors([1, 2]))
        [array([1, 2])]
        """
        return Dataset(sources.from_tensors(tensors))

    @staticmethod
    def from_sequence(rows: Any, num_parallel_calls: int | None = None, *, processes: bool = False) -> Dataset[Any]:
        """The items of anything with `len` and ``[i]``: a list, or a PyTorch or Hugging Face dataset.

        `num_parallel_calls` and `processes` run ``rows[i]`` as they run the function of `map`.

        >>> Dataset.from_sequence([{"x": [1]}, {"x": [2, 3]}]).padded_batch(2)[0]["x"].tolist()
        [[1, 0], [2, 3]]
        """
        return Dataset(sequence.from_sequence(rows, num_parallel_calls, processes))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
    ) -> Dataset[Any]:
        """What ``generator(*args)`` yields, called anew for each epoch. It may reuse its buffers.

        Args:
            output_types: With `output_shapes`, the older way to give a signature.
            output_signature: A structure of `TensorSpec` that each element is checked against and cast to.

        >>> list(Dataset.from_generator(lambda: (n * n for n in range(3))).batch(3))
        [array([0, 1, 4])]
        """
        return Dataset(generators.from_generator(generator, output_types, output_shapes, args, output_signature))

    @staticmethod
    def range(*args: int, output_type: Any = np.int64) -> Dataset[Any]:
        """The numbers of Python's `range`.

        >>> Dataset.range(1, 10, 3).batch(3)[0]
        array([1, 4, 7])
        """
        return Dataset(sources.range_of(args, output_type))

    @staticmethod
    def list_files(file_pattern: Any, shuffle: bool | None = None, seed: int | None = None) -> Dataset[bytes]:
        """The names of the matching files, as bytes: shuffled, or with ``shuffle=False`` sorted.

        >>> (folder / "a.txt").touch()
        >>> [name[-5:] for name in Dataset.list_files(folder / "*.txt")]
        [b'a.txt']
        """
        return Dataset(files.list_files(file_pattern, shuffle, seed))

    # Several datasets at once

    @staticmethod
    def zip(*args: Any, datasets: Any = None, lead: int | str | None = None) -> Dataset[Any]:
        """One element from each input, in the inputs' structure. It stops with the shortest, unless one leads.

        Args:
            *args: Datasets, or one tuple or dict of them, which may also be given as `datasets`.
            lead: The index or key of the input whose pass is an epoch, or ``"longest"``. The others cycle, and
                carry on in the next epoch where they left off.

        >>> pairs = Dataset.zip(Dataset.range(2), Dataset.range(10, 13), lead=0).batch(2)
        >>> [next(iter(pairs))[1].tolist() for epoch in range(3)]
        [[10, 11], [12, 10], [11, 12]]
        """
        if args and datasets is not None:
            raise TypeError("Pass the inputs of zip by position or as datasets=, not both.")
        return Dataset(zipping.zip_nodes(_tree("zip", args if datasets is None else (datasets,)), lead))

    @staticmethod
    def product(*datasets: Any, order: str = "rows") -> Dataset[Any]:
        """Every combination of the inputs' elements, never held in memory. The inputs are given as for `zip`.

        Args:
            order: ``"rows"`` is the order of `itertools.product`. In ``"balanced"`` order, every prefix uses each
                input's elements evenly.

        >>> Dataset.product(Dataset.range(2), Dataset.range(3)).batch(6)[0]
        (array([0, 0, 0, 1, 1, 1]), array([0, 1, 2, 0, 1, 2]))
        """
        return Dataset(product.product(_tree("product", datasets), order))

    def mixup(
        self,
        other: Dataset[Any] | None = None,
        *,
        alpha: float = 0.2,
        keys: Any = None,
        probability: float = 1.0,
        seed: int | None = None,
    ) -> Dataset[Any]:
        """Before `batch`, blends each element with the next of `other`: λ·a + (1 − λ)·b, λ ~ Beta(alpha, alpha).

        Args:
            other: It cycles and carries on, as in a led `zip`. Omitted, it is this dataset in another order.
            keys: The top-level keys or indices to blend, integers into float32; the rest come from this dataset.
                Omitted, floats are blended and an integer leaf is an error.
            probability: The share of elements that are blended at all.

        >>> ones, zeros = (Dataset.from_tensors({"x": value, "y": value}) for value in (1.0, 0.0))
        >>> mixed = next(iter(ones.mixup(zeros, alpha=5, seed=0)))
        >>> bool(0 < mixed["x"] == mixed["y"] < 1)
        True
        """
        return Dataset(
            mixup.mixup(self._node, None if other is None else node_of(other, "other"), alpha, keys, probability, seed)
        )

    # Order

    def shuffle(
        self, buffer_size: int | None = None, seed: int | None = None, reshuffle_each_iteration: bool | None = True
    ) -> Dataset[T_co]:
        """A random order, new each epoch. With no `buffer_size`, a permutation of everything, in constant memory.

        Args:
            buffer_size: If less than the length, reads stay local, for disks and object stores. A stream needs
                one, and is shuffled through a buffer of that size as in tf.data.

        >>> sorted(next(iter(Dataset.range(5).shuffle().batch(5))).tolist())
        [0, 1, 2, 3, 4]
        """
        return Dataset(shuffle.shuffle(self._node, buffer_size, seed, reshuffle_each_iteration))

    def repeat(self, count: int | None = None) -> Dataset[T_co]:
        """`count` epochs of this dataset as one, or with None or -1 no end of them.

        >>> Dataset.range(2).repeat().batch(5)[0]
        array([0, 1, 0, 1, 0])
        """
        return Dataset(repeat.repeat(self._node, count))

    def take(self, count: int) -> Dataset[T_co]:
        """The first `count` elements; -1 takes all.

        >>> Dataset.range(9).take(2).batch(9)[0]
        array([0, 1])
        """
        return Dataset(slicing.take(self._node, count))

    def skip(self, count: int) -> Dataset[T_co]:
        """All but the first `count` elements; -1 skips all.

        >>> Dataset.range(9).skip(7).batch(9)[0]
        array([7, 8])
        """
        return Dataset(slicing.skip(self._node, count))

    def at_epoch(self, e: int) -> Dataset[T_co]:
        """This dataset held at epoch `e`: every loop over it gives the same elements, and it has ``[i]``.

        >>> third = Dataset.range(100).shuffle().at_epoch(2)
        >>> list(third) == list(third)
        True
        """
        return Dataset(epoch.at_epoch(self._node, e))

    # Elements

    def parse(
        self, features: Mapping[str, Any] | None = None, sequence_features: Mapping[str, Any] | None = None
    ) -> Dataset[Any]:
        """Example records as dicts, or SequenceExamples as (context, sequences), with no Python for each record.

        With no arguments the spec is inferred from the records.

        >>> from plait.io import serialize_example
        >>> records = Dataset.from_tensor_slices([serialize_example({"x": [n, n], "name": "a"}) for n in range(2)])
        >>> records.parse()[1]
        {'name': b'a', 'x': array([1, 1])}
        """
        return Dataset(parse.parse(self._node, features, sequence_features))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        processes: bool = False,
        output_signature: Any = None,
    ) -> Dataset[Any]:
        """Applies a function to each element; a plain tuple is unpacked into arguments.

        The function must be pure: it may run ahead, in any order, and more than once.

        Args:
            num_parallel_calls: How many threads, or processes, run it; `AUTOTUNE` for one on each core.
            deterministic: Kept for tf.data's signature; the order never changes.
            processes: Run it in worker processes, for a function that holds the GIL.
            output_signature: A structure of `TensorSpec` that each result is checked against and cast to.

        >>> Dataset.zip(Dataset.range(3), Dataset.range(3)).map(lambda a, b: a + b).batch(3)[0]
        array([0, 2, 4])
        """
        return Dataset(mapping.map_elements(self._node, map_func, num_parallel_calls, processes, output_signature))

    def random_map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        *,
        seed: int | None = None,
        deterministic: bool | None = None,
        processes: bool = False,
        output_signature: Any = None,
    ) -> Dataset[Any]:
        """As `map`, calling ``map_func(*arguments, rng=rng)`` with a NumPy generator set by seed, epoch and position.

        >>> noisy = Dataset.range(3).random_map(lambda x, rng: x + rng.random(), seed=0)
        >>> list(noisy.at_epoch(1)) == list(noisy.at_epoch(1)) != list(noisy.at_epoch(2))
        True
        """
        return Dataset(mapping.random_map(self._node, map_func, num_parallel_calls, processes, output_signature, seed))

    # Grouping

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset[Any]:
        """Stacks neighbouring elements. Features declared variable-length become `Ragged`.

        `num_parallel_calls` and `deterministic` are kept for tf.data's signature and have no effect.

        >>> list(Dataset.range(5).batch(3))
        [array([0, 1, 2]), array([3, 4])]
        """
        return Dataset(batch.batch(self._node, batch_size, drop_remainder))

    def padded_batch(
        self, batch_size: int, padded_shapes: Any = None, padding_values: Any = None, drop_remainder: bool = False
    ) -> Dataset[Any]:
        """As `batch`, padding each axis at its end.

        Args:
            padded_shapes: A shape for each leaf, where None is the longest in the batch; or one shape, for every
                leaf of its rank.
            padding_values: A value for each leaf; or one value, for every leaf that can hold it. The default is
                zero or an empty string.

        >>> Dataset.from_sequence([[1], [2, 3]]).padded_batch(2, [3], -1)[0].tolist()
        [[1, -1, -1], [2, 3, -1]]
        """
        return Dataset(batch.padded_batch(self._node, batch_size, padded_shapes, padding_values, drop_remainder))

    # Running

    def prefetch(self, buffer_size: int | None = AUTOTUNE) -> Dataset[T_co]:
        """Makes elements in the background, at least `buffer_size` ahead; by default a few megabytes of them.

        >>> list(Dataset.range(2).batch(2).prefetch())
        [array([0, 1])]
        """
        return Dataset(prefetch.prefetch(self._node, buffer_size))

    def __iter__(self) -> Iterator[T_co]:
        """An iterator over the next epoch."""
        return Iterator(self._node)

    def as_numpy_iterator(self) -> Iterator[T_co]:
        """The same as ``iter(ds)``, whose elements are NumPy already.

        >>> next(Dataset.range(2).batch(2).as_numpy_iterator())
        array([0, 1])
        """
        return Iterator(self._node)

    # Looking

    def __len__(self) -> int:
        return access.length(self._node)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> T_co:
        element: T_co = access.element(self._node, index)
        return element

    def cardinality(self) -> int:
        """The number of elements in an epoch, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`.

        >>> Dataset.range(5).batch(2).cardinality()
        3
        """
        return self._node.length

    @property
    def element_spec(self) -> Any:
        """The `TensorSpec`s of an element. After a user's function they are inferred from the first few.

        >>> Dataset.range(5).batch(2).element_spec
        TensorSpec(shape=(None,), dtype=int64)
        """
        return structure.map_leaves(lambda spec: spec, self._node.spec)
