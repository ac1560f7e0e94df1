"""`Dataset`: each method is a docstring and a delegation to an operator in `_ops`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, final

import numpy as np

from plait import _inspect, _ops
from plait._core import structure
from plait._core.arguments import AUTOTUNE
from plait._core.depth import explaining_depth
from plait._core.node import Node
from plait._iterator import Iterator
from plait._misuse import explains_misuse

T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


def node_of(dataset: Any, what: str) -> Node:
    """The node of an argument that must be a dataset. Cache fingerprints hold this function's name and module."""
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


def _nodes(operator: str, datasets: Any) -> Any:
    """The nodes of a list or dict of datasets, in the same form."""
    if not isinstance(datasets, Mapping | list | tuple):
        raise TypeError(f"{operator} takes a list or dict of datasets, not {type(datasets).__name__}.")
    if isinstance(datasets, Mapping):
        return {key: node_of(value, f"Each input of {operator}") for key, value in datasets.items()}
    return [node_of(value, f"Each input of {operator}") for value in datasets]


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
        node.height  # noqa: B018 - cached stage by stage, so that it never needs deep recursion

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset[Any]:
        """The rows of an array, or of a tuple or dict of arrays. They are not copied, so a memory map stays on disk.

        >>> Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "name": ["a", "b"]})[1]
        {'x': array([3, 4]), 'name': 'b'}
        """
        return Dataset(_ops.sources.memory.from_tensor_slices(tensors))

    @staticmethod
    def from_tensors(tensors: Any) -> Dataset[Any]:
        """One element.

        >>> list(Dataset.from_tensors([1, 2]))
        [array([1, 2])]
        """
        return Dataset(_ops.sources.memory.from_tensors(tensors))

    @staticmethod
    def from_sequence(rows: Any, num_parallel_calls: int | None = None, *, processes: bool = False) -> Dataset[Any]:
        """The items of anything with `len` and ``[i]``: a list, or a PyTorch or Hugging Face dataset.

        `num_parallel_calls` and `processes` run ``rows[i]`` as they run the function of `map`. Rows that have
        ``__getitems__`` are fetched many at a time.

        >>> Dataset.from_sequence([{"x": [1]}, {"x": [2, 3]}]).padded_batch(2)[0]["x"].tolist()
        [[1, 0], [2, 3]]
        """
        return Dataset(_ops.sources.sequence.from_sequence(rows, num_parallel_calls, processes))

    @staticmethod
    def from_arrow(
        table: Any, columns: Any = None, *, fill: Mapping[Any, Any] | None = None
    ) -> Dataset[dict[str, Any]]:
        """The rows of a table of PyArrow, Polars or pandas, or of a Hugging Face dataset, as dicts.

        Numbers with no nulls, text and bytes are not copied. `columns` and `fill` are as for `ParquetDataset`.

        >>> import pyarrow
        >>> Dataset.from_arrow(pyarrow.table({"n": [1, None]}), fill={"n": -1}).batch(2)[0]
        {'n': array([ 1, -1])}
        """
        from plait._formats.table.memory import from_arrow

        return Dataset(from_arrow(table, columns, fill))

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
        return Dataset(
            _ops.sources.generator.from_generator(generator, output_types, output_shapes, args, output_signature)
        )

    @staticmethod
    def range(*args: int, output_type: Any = np.int64) -> Dataset[Any]:
        """The numbers of Python's `range`.

        >>> Dataset.range(1, 10, 3).batch(3)[0]
        array([1, 4, 7])
        """
        return Dataset(_ops.sources.memory.range_of(args, output_type))

    @staticmethod
    def list_files(file_pattern: Any, shuffle: bool | None = None, seed: int | None = None) -> Dataset[bytes]:
        """The names of the matching files, as bytes: shuffled, or with ``shuffle=False`` sorted.

        >>> (folder / "a.txt").touch()
        >>> [name[-5:] for name in Dataset.list_files(folder / "*.txt")]
        [b'a.txt']
        """
        return Dataset(_ops.sources.records.list_files(file_pattern, shuffle, seed))

    @staticmethod
    def counter(start: int = 0, step: int = 1, dtype: Any = np.int64) -> Dataset[Any]:
        """An endless count.

        >>> Dataset.counter(10, 5).batch(3)[0]
        array([10, 15, 20])
        """
        return Dataset(_ops.sources.numbers.counter(start, step, dtype))

    @staticmethod
    def random(seed: int | None = None, rerandomize_each_iteration: bool | None = None) -> Dataset[Any]:
        """Endless random int64 numbers from 0 to 2**32 - 1: the same in every epoch, unless asked otherwise.

        >>> list(Dataset.random(7).take(3)) == list(Dataset.random(7).take(3))
        True
        """
        return Dataset(_ops.sources.numbers.random(seed, rerandomize_each_iteration))

    @staticmethod
    def load(
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[..., Any] | None = None,
        wait: bool = False,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset[Any]:
        """The indexed dataset that `save` wrote to a folder or URL.

        Args:
            element_spec: If given, it must fit the saved one.
            compression: Kept for tf.data's signature; it is detected.
            reader_func: Not supported, since the elements come back in the order that they were saved in.
            wait: Wait for a save that is still being written.

        >>> Dataset.range(3).save(folder / "three")
        >>> Dataset.load(folder / "three").batch(3)[0]
        array([0, 1, 2])
        """
        return Dataset(_ops.sources.load.load(path, element_spec, compression, reader_func, wait, storage_options))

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
        return Dataset(_ops.combine.zip.zip_nodes(_tree("zip", args if datasets is None else (datasets,)), lead))

    @staticmethod
    def product(*datasets: Any, order: str = "rows") -> Dataset[Any]:
        """Every combination of the inputs' elements, never held in memory. The inputs are given as for `zip`.

        Args:
            order: ``"rows"`` is the order of `itertools.product`. In ``"balanced"`` order, every prefix uses each
                input's elements evenly.

        >>> Dataset.product(Dataset.range(2), Dataset.range(3)).batch(6)[0]
        (array([0, 0, 0, 1, 1, 1]), array([0, 1, 2, 0, 1, 2]))
        """
        return Dataset(_ops.combine.product.product(_tree("product", datasets), order))

    @staticmethod
    def mix(
        datasets: Any, weights: Any = None, *, schedule: Mapping[int, Any] | None = None, lead: Any = None
    ) -> Dataset[Any]:
        """An endless mixture in exact proportion, whose inputs each cycle through their own epochs.

        Args:
            datasets: A list or dict of datasets.
            weights: In the same form. Omitted, they are equal.
            schedule: A dict from positions to the weights that hold from there on. It cannot go with `lead`.
            lead: An input's index or key. The mixture is then cut into epochs of about one pass of that input.

        >>> a, b = Dataset.from_tensors("a"), Dataset.from_tensors("b")
        >>> sorted(Dataset.mix([a, b], [3, 1]).take(4))
        ['a', 'a', 'a', 'b']
        """
        return Dataset(_ops.combine.mix.mix(_nodes("mix", datasets), weights, schedule, lead))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset[Any]],
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset[Any]:
        """A stream that takes each element from an input drawn at random. `mix` is exact, and indexed.

        Args:
            weights: One for each input, or a dataset of such lists. Omitted, they are equal.
            stop_on_empty_dataset: End when an input that has run out is drawn. By default the others go on.
            rerandomize_each_iteration: Draw anew in each epoch. By default every epoch has the same draws.

        >>> sorted(map(int, Dataset.sample_from_datasets([Dataset.range(2), Dataset.range(2, 4)])))
        [0, 1, 2, 3]
        """
        nodes = _nodes("sample_from_datasets", datasets)
        weights = weights._node if isinstance(weights, Dataset) else weights
        return Dataset(
            _ops.combine.choose.sample_from(nodes, weights, seed, stop_on_empty_dataset, rerandomize_each_iteration)
        )

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset[Any]], choice_dataset: Dataset[Any], stop_on_empty_dataset: bool = True
    ) -> Dataset[Any]:
        """A stream that takes each element from the input that `choice_dataset` names.

        Args:
            stop_on_empty_dataset: End when an input that has run out is named. If False, that choice is passed over.

        >>> choices = Dataset.from_tensor_slices([1, 0, 1])
        >>> list(Dataset.choose_from_datasets([Dataset.range(5), Dataset.range(10, 15)], choices).batch(3))
        [array([10,  0, 11])]
        """
        nodes = _nodes("choose_from_datasets", datasets)
        return Dataset(
            _ops.combine.choose.choose_from(nodes, node_of(choice_dataset, "choice_dataset"), stop_on_empty_dataset)
        )

    def concatenate(self, dataset: Dataset[Any]) -> Dataset[Any]:
        """This dataset's elements and then the other's.

        >>> Dataset.range(2).concatenate(Dataset.range(7, 9)).batch(4)[0]
        array([0, 1, 7, 8])
        """
        return Dataset(_ops.combine.concatenate.concatenate(self._node, node_of(dataset, "dataset")))

    def flat_map(self, map_func: Callable[..., Dataset[R]]) -> Dataset[R]:
        """A stream of the elements of the dataset that the function makes of each element.

        >>> list(Dataset.range(4).flat_map(Dataset.range).batch(9))
        [array([0, 0, 1, 0, 1, 2])]
        """
        return Dataset(_ops.combine.interleave.flat_map(self._node, map_func, node_of))

    def interleave(
        self,
        map_func: Callable[..., Dataset[R]],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset[R]:
        """As `flat_map`, taking `block_length` elements (default 1) in turn from `cycle_length` datasets (default 16).

        `num_parallel_calls` and `deterministic` are kept for tf.data's signature and have no effect.

        >>> list(Dataset.range(2).interleave(lambda x: Dataset.from_tensors(x).repeat(2)).batch(4))
        [array([0, 1, 0, 1])]
        """
        return Dataset(
            _ops.combine.interleave.interleave(
                self._node, map_func, node_of, cycle_length, block_length, num_parallel_calls
            )
        )

    def mixup(
        self,
        other: Dataset[Any] | None = None,
        *,
        alpha: float = 0.2,
        keys: Any = None,
        probability: float = 1.0,
        seed: int | None = None,
        cutmix: float | None = None,
        switch: float = 0.5,
        partner: str = "random",
    ) -> Dataset[Any]:
        """Before `batch`, blends each element with the next of `other`: λ·a + (1 − λ)·b, λ ~ Beta(alpha, alpha).

        Args:
            other: It cycles and carries on, as in a led `zip`. Omitted, it is this dataset in another order.
            keys: The keys or indices to blend, integers into float32; the rest come from this dataset.
                Omitted, floats are blended and an integer leaf is an error.
            probability: The share of elements that are blended at all.
            cutmix: CutMix's alpha. Leaves of three or more axes then get a box from the other element, and the
                rest are blended by its share of the area.
            switch: With `cutmix`, the probability of that rather than a blend.
            partner: With no `other`, "adjacent" pairs neighbours, so that each element is read once. Shuffle first.

        >>> ones, zeros = (Dataset.from_tensors({"x": value, "y": value}) for value in (1.0, 0.0))
        >>> mixed = next(iter(ones.mixup(zeros, alpha=5, seed=0)))
        >>> bool(0 < mixed["x"] == mixed["y"] < 1)
        True
        """
        second = None if other is None else node_of(other, "other")
        return Dataset(
            _ops.combine.mixup.mixup(self._node, second, alpha, keys, probability, seed, cutmix, switch, partner)
        )

    # Order

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        *,
        blocks: bool = False,
    ) -> Dataset[T_co]:
        """A random order, new each epoch. With no `buffer_size`, a permutation of everything, in constant memory.

        Args:
            buffer_size: If less than the length, reads stay local, for disks and object stores. A stream needs
                one, and is shuffled through a buffer of that size as in tf.data.
            reshuffle_each_iteration: If False, every epoch has the same order.
            blocks: For Parquet and ArrayRecord, permute the files' own blocks and then the elements within windows
                of `buffer_size`, so that no decoded copy is needed.

        >>> sorted(next(iter(Dataset.range(5).shuffle().batch(5))).tolist())
        [0, 1, 2, 3, 4]
        """
        return Dataset(_ops.order.shuffle.shuffle(self._node, buffer_size, seed, reshuffle_each_iteration, blocks))

    def repeat(self, count: int | None = None) -> Dataset[T_co]:
        """`count` epochs of this dataset as one, or with None or -1 no end of them.

        >>> Dataset.range(2).repeat().batch(5)[0]
        array([0, 1, 0, 1, 0])
        """
        return Dataset(_ops.order.repeat.repeat(self._node, count))

    def take(self, count: int) -> Dataset[T_co]:
        """The first `count` elements; -1 takes all.

        >>> Dataset.range(9).take(2).batch(9)[0]
        array([0, 1])
        """
        return Dataset(_ops.order.slice.take(self._node, count))

    def skip(self, count: int) -> Dataset[T_co]:
        """All but the first `count` elements; -1 skips all.

        >>> Dataset.range(9).skip(7).batch(9)[0]
        array([7, 8])
        """
        return Dataset(_ops.order.slice.skip(self._node, count))

    def select(self, indices: Any) -> Dataset[T_co]:
        """The elements at these positions, in this order.

        Args:
            indices: Integers, or a dataset of them, which may differ in each epoch and so be an order of your own.
                Negative ones count from the end.

        >>> Dataset.range(10, 20).select([3, 0, 3]).batch(3)[0]
        array([13, 10, 13])
        """
        return Dataset(_ops.order.select.select(self._node, indices._node if isinstance(indices, Dataset) else indices))

    def sample(self, weights: Any, count: int | None = None, *, seed: int | None = None) -> Dataset[T_co]:
        """`count` draws in each epoch (by default `len`), with replacement, given one weight for each element.

        >>> list(Dataset.range(3).sample([0, 1, 0], 4).batch(4))
        [array([1, 1, 1, 1])]
        """
        return Dataset(_ops.order.sample.sample(self._node, weights, count, seed))

    def sample_groups(self, labels: Any, groups: int, size: int, *, seed: int | None = None) -> Dataset[T_co]:
        """Runs of ``groups * size`` elements: `size` from each of `groups` different labels, drawn anew for each run.

        Args:
            labels: One for each element. No element repeats in a run, unless its label has fewer than `size`.

        >>> labels = np.arange(12) % 3
        >>> batch = next(iter(Dataset.from_tensor_slices(labels).sample_groups(labels, 2, 3).batch(6)))
        >>> np.unique(batch, return_counts=True)[1].tolist()
        [3, 3]
        """
        return Dataset(_ops.order.sample_groups.sample_groups(self._node, labels, groups, size, seed))

    def combinations(self) -> Dataset[tuple[T_co, T_co]]:
        """Each pair of different elements once, in the order of ``itertools.combinations``, never held in memory.

        >>> Dataset.range(3).combinations().batch(3)[0]
        (array([0, 0, 1]), array([1, 2, 2]))
        """
        return Dataset(_ops.combine.combinations.combinations(self._node))

    def split(self, fractions: Sequence[float], *, shuffle: bool = True, seed: int = 0) -> tuple[Dataset[T_co], ...]:
        """Disjoint datasets that cover this one and are the same in every epoch. The fractions sum to 1.

        Args:
            shuffle: Deal the elements out at random, as `seed` decides. If False, each part is one stretch.

        >>> [len(part) for part in Dataset.range(10).split([0.8, 0.2])]
        [8, 2]
        """
        return tuple(Dataset(node) for node in _ops.order.split.split(self._node, fractions, shuffle, seed))

    def shard(self, num_shards: int, index: int) -> Dataset[T_co]:
        """Every `num_shards`-th element, from `index` on. For data-parallel training, see `distribute`.

        >>> Dataset.range(9).shard(3, 1).batch(3)[0]
        array([1, 4, 7])
        """
        return Dataset(_ops.ranks.shard.shard(self._node, num_shards, index))

    def enumerate(self, start: int = 0) -> Dataset[tuple[np.int64, T_co]]:
        """Each element with its number.

        >>> Dataset.range(7, 9).enumerate().batch(2)[0]
        (array([0, 1]), array([7, 8]))
        """
        return Dataset(_ops.sources.numbers.enumerated(self._node, start))

    def filter(self, predicate: Callable[..., Any]) -> Dataset[T_co]:
        """A stream of the elements for which the function is true.

        >>> list(Dataset.range(5).filter(lambda x: x % 2).batch(5))
        [array([1, 3])]
        """
        return Dataset(_ops.order.filter.filter_elements(self._node, predicate))

    def take_while(self, predicate: Callable[..., Any]) -> Dataset[T_co]:
        """A stream of the elements before the first for which the function is false.

        >>> list(Dataset.counter().take_while(lambda x: x < 3).batch(5))
        [array([0, 1, 2])]
        """
        return Dataset(_ops.order.filter.take_while(self._node, predicate))

    def unique(self) -> Dataset[T_co]:
        """A stream of the first occurrence of each element. Each must be one integer, bytes or text.

        >>> list(Dataset.from_tensor_slices([3, 1, 3]).unique().batch(3))
        [array([3, 1])]
        """
        return Dataset(_ops.order.filter.unique(self._node))

    def ignore_errors(self, log_warning: bool = False, *, replace: bool = False) -> Dataset[T_co]:
        """A stream without the elements that fail by their own fault. An outage, a denial or a full disk still raises.

        For damaged files, ``on_error="skip"`` loses less.

        Args:
            log_warning: Warn of each one. Without it, only a loss in bulk gets a warning.
            replace: Give each one's place to another element, so that a finite indexed dataset stays indexed.

        >>> list(Dataset.from_tensor_slices(["1", "x", "3"]).map(int).ignore_errors())
        [1, 3]
        """
        return Dataset(_ops.order.ignore_errors.ignore_errors(self._node, log_warning, replace))

    def at_epoch(self, e: int) -> Dataset[T_co]:
        """This dataset held at epoch `e`: every loop over it gives the same elements, and it has ``[i]``.

        >>> third = Dataset.range(100).shuffle().at_epoch(2)
        >>> list(third) == list(third)
        True
        """
        return Dataset(_ops.order.epoch.at_epoch(self._node, e))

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
        return Dataset(_ops.transform.parse.parse(self._node, features, sequence_features))

    def read_files(
        self, keys: Any = None, *, root: Any = None, storage_options: Mapping[str, Any] | None = None
    ) -> Dataset[Any]:
        """Replaces each path or URL with its file's bytes, which are read only when something uses them.

        Args:
            keys: The leaves that are paths. Omitted, the element is the path.
            root: The folder or URL that relative paths start from.
            storage_options: For URLs, the settings of their fsspec file system.

        >>> _ = (folder / "a.txt").write_text("one")
        >>> Dataset.from_tensor_slices({"text": ["a.txt"], "id": [7]}).read_files("text", root=folder)[0]["text"]
        b'one'
        """
        return Dataset(_ops.transform.read_files.read_files(self._node, keys, root, storage_options))

    def decode(self, features: Any) -> Dataset[Any]:
        """Replaces leaves of bytes with what they hold, and keeps the rest. A list of bytes gives a leading axis.

        Args:
            features: A dict from keys to decoders, or for bare bytes one decoder. A decoder is a media feature,
                `RawFeature`, `TensorFeature`, `LabelsFeature`, `int`, `float`, `str`, or any function of bytes.

        >>> from plait.io import ImageFeature
        >>> samples = Dataset.from_tensor_slices({"picture": [b"P5 2 1 255 ab"], "label": [b"7"]})
        >>> samples.decode({"picture": ImageFeature(channels=1), "label": int})[0]
        {'picture': array([[[97],
                [98]]], dtype=uint8), 'label': np.int64(7)}
        """
        return Dataset(_ops.transform.decode.decode(self._node, features))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        processes: bool = False,
        output_signature: Any = None,
        batched: bool = False,
    ) -> Dataset[Any]:
        """Applies a function to each element; a plain tuple is unpacked into arguments.

        The function must be pure: it may run ahead, in any order, and more than once.

        Args:
            num_parallel_calls: How many threads, or processes, run it; `AUTOTUNE` for one on each core.
            deterministic: Kept for tf.data's signature; the order never changes.
            processes: Run it in worker processes (by default one on each core), for a function that holds the GIL.
            output_signature: A structure of `TensorSpec` that each result is checked against and cast to.
            batched: Call it on any number of stacked elements at once. It must return as many, each depending on
                its own element alone. The result is still a dataset of elements.

        >>> Dataset.zip(Dataset.range(3), Dataset.range(3)).map(lambda a, b: a + b).batch(3)[0]
        array([0, 2, 4])
        """
        kind = _ops.transform.batched_map.BatchedMap if batched else _ops.transform.map.Map
        return Dataset(
            _ops.transform.map.map_elements(self._node, map_func, num_parallel_calls, processes, output_signature, kind)
        )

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
        return Dataset(
            _ops.transform.map.random_map(self._node, map_func, num_parallel_calls, processes, output_signature, seed)
        )

    def random_crop(
        self,
        size: tuple[int, int],
        *,
        keys: Any = None,
        masks: Any = (),
        scale: tuple[float, float] | None = None,
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: bool = False,
        seed: int | None = None,
    ) -> Dataset[Any]:
        """Before `batch`, cuts one random window from each element's images and masks.

        Args:
            size: The height and width of the result.
            keys: The keys or indices of the images. Omitted, they are the leaves with three axes that are not masks.
            masks: Those of the masks, which are resized by nearest neighbour.
            scale: The range of the window's share of the area. The window, whose width over height lies in
                `ratio`, is then resized to `size`.
            flip: Mirror half of the elements left to right.

        >>> image, mask = np.zeros((9, 9, 3), np.uint8), np.zeros((9, 9), np.uint8)
        >>> pictures = Dataset.from_tensors({"image": image, "mask": mask})
        >>> [leaf.shape for leaf in next(iter(pictures.random_crop((4, 5), keys="image", masks="mask"))).values()]
        [(4, 5, 3), (4, 5)]
        """
        return Dataset(_ops.transform.random_crop.random_crop(self._node, size, keys, masks, scale, ratio, flip, seed))

    def augment(
        self,
        *steps: Any,
        keys: Any = None,
        masks: Any = (),
        boxes: Any = None,
        views: Mapping[str, Sequence[Any]] | None = None,
        seed: int | None = None,
    ) -> Dataset[Any]:
        """Before `batch`, runs steps of `plait.image`, `plait.audio` or `plait.video` on each element, natively.

        Args:
            keys: The pictures or sounds, which all get the same draws. Omitted, it is the one leaf that fits.
            masks: Leaves that move with the pictures, by nearest neighbour, and keep their values.
            boxes: A `plait.image.Boxes`, for boxes that move with the pictures.
            views: For each name, steps to run after the shared ones. Each element becomes a dict of its views.

        >>> from plait import image
        >>> element = {"image": np.zeros((40, 60, 3), np.uint8), "mask": np.zeros((40, 60), np.uint8)}
        >>> steps = image.RandomResizedCrop(32), image.Normalize(0.5, 0.25, channels_first=True)
        >>> [leaf.shape for leaf in next(iter(Dataset.from_tensors(element).augment(*steps, masks="mask"))).values()]
        [(3, 32, 32), (32, 32)]
        """
        return Dataset(_ops.transform.augment.augment(self._node, steps, keys, masks, boxes, views, seed))

    def one_hot(self, key: Any, depth: int, *, smoothing: float = 0.0) -> Dataset[Any]:
        """Gives the labels under `key` a last axis of `depth`, as float32. One that is out of range is an error.

        Args:
            key: None if each element is a label.
            smoothing: The share of the weight that is spread evenly over all the classes.

        >>> next(iter(Dataset.from_tensors({"label": 1}).one_hot("label", 4, smoothing=0.5)))
        {'label': array([0.125, 0.625, 0.125, 0.125], dtype=float32)}
        """
        return Dataset(_ops.transform.one_hot.one_hot(self._node, key, depth, smoothing))

    def scan(self, initial_state: Any, scan_func: Callable[[Any, Any], tuple[Any, Any]]) -> Dataset[Any]:
        """A stream made by ``scan_func(state, element)``, which returns the next state and an element.

        >>> list(Dataset.range(4).scan(0, lambda total, x: (total + x, total + x)).batch(4))
        [array([0, 1, 3, 6])]
        """
        return Dataset(_ops.transform.scan.scan(self._node, initial_state, scan_func))

    def apply(self, transformation_func: Callable[[Dataset[T_co]], Dataset[R]]) -> Dataset[R]:
        """``transformation_func(self)``, for keeping a chain unbroken.

        >>> len(Dataset.range(9).apply(lambda ds: ds.take(2)))
        2
        """
        return Dataset(node_of(transformation_func(self), "The result of transformation_func"))

    # Grouping

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        lanes: int | None = None,
    ) -> Dataset[Any]:
        """Stacks neighbouring elements. Features declared variable-length become `Ragged`.

        `num_parallel_calls` and `deterministic` are kept for tf.data's signature and have no effect.

        Args:
            lanes: After ``shuffle(buffer_size)``, fill each batch from so many stretches of the pass, so that after
                `distribute` a rank fetches only its own. It must divide `batch_size`.

        >>> list(Dataset.range(5).batch(3))
        [array([0, 1, 2]), array([3, 4])]
        >>> list(Dataset.range(8).shuffle(1).batch(4, lanes=2))
        [array([0, 1, 4, 5]), array([2, 3, 6, 7])]
        """
        return Dataset(_ops.batch.batch.batch(self._node, batch_size, drop_remainder, lanes))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        *,
        lanes: int | None = None,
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
        return Dataset(
            _ops.batch.batch.padded_batch(self._node, batch_size, padded_shapes, padding_values, drop_remainder, lanes)
        )

    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, row_splits_dtype: Any = np.int64
    ) -> Dataset[Any]:
        """As `batch`, with a `Ragged` for each leaf whose shape can vary. Row splits are int64, whatever is asked.

        After a function with no `output_signature`, that is every leaf but scalars.

        >>> Dataset.from_sequence([[1], [2, 3]]).ragged_batch(2)[0]
        Ragged(values=array([1, 2, 3]), row_splits=array([0, 1, 3]))
        """
        return Dataset(_ops.batch.batch.ragged_batch(self._node, batch_size, drop_remainder))

    def pack(
        self,
        length: int,
        *,
        keys: Any = None,
        split: bool = False,
        overlong: str = "raise",
        pad: Any = 0,
        buffer_size: int = 1000,
    ) -> Dataset[Any]:
        """Packs documents of different lengths into rows of `length`, with ``segment_ids`` and ``position_ids``.

        Args:
            keys: The leaves to pack, by default the variable-length ones. The others are dropped.
            split: Join the documents in order and cut them where a row ends. By default each stays whole.
            overlong: What to do with a whole document that is too long: "raise", "truncate" or "drop".
            pad: A value, or a dict with one for some keys. A negative one is also put at each segment's start.
            buffer_size: How many documents are fitted together.

        >>> row = Dataset.from_sequence([np.array([1, 2, 3]), np.array([4, 5])]).pack(6)[0]
        >>> row["tokens"].tolist(), row["segment_ids"].tolist(), row["position_ids"].tolist()
        ([1, 2, 3, 4, 5, 0], [1, 1, 1, 2, 2, 0], [0, 1, 2, 0, 1, 0])
        """
        return Dataset(_ops.batch.pack.pack(self._node, length, keys, split, overlong, pad, buffer_size))

    def unbatch(self) -> Dataset[Any]:
        """The rows of each element.

        >>> list(Dataset.range(4).batch(3).unbatch().batch(2))
        [array([0, 1]), array([2, 3])]
        """
        return Dataset(_ops.batch.rebatch.unbatch(self._node))

    def rebatch(self, batch_size: int | Sequence[int], drop_remainder: bool = False) -> Dataset[Any]:
        """The same rows in batches of another size, or of each of several sizes in turn.

        >>> list(Dataset.range(4).batch(4).rebatch([1, 3]))
        [array([0]), array([1, 2, 3])]
        """
        return Dataset(_ops.batch.rebatch.rebatch(self._node, batch_size, drop_remainder))

    def window(
        self, size: int, shift: int | None = None, stride: int = 1, drop_remainder: bool = False
    ) -> Dataset[Any]:
        """Sliding windows. Each has the elements' structure, with a dataset for each leaf.

        Args:
            shift: The distance between the starts of two windows; by default `size`.
            stride: The distance between two elements of a window.
            drop_remainder: Leave out the last windows, which have fewer than `size` elements.

        >>> list(Dataset.range(3).window(2, 1, drop_remainder=True).flat_map(lambda w: w.batch(2)))
        [array([0, 1]), array([1, 2])]
        """
        return Dataset(_ops.batch.window.window(self._node, size, shift, stride, drop_remainder, Dataset))

    def unroll(self, windows: Mapping[Any, Any]) -> Dataset[Any]:
        """One element for each step of each episode. It is indexed, so shuffle after it.

        Args:
            windows: For each key, an offset from the step, or a sequence of offsets, which gives an axis. A key covers
                the leaves under it, and other leaves are repeated. An offset past an end of the episode is clamped,
                and ``element["in_episode"]`` marks those that were not.

        >>> episodes = Dataset.from_sequence([{"action": np.arange(3)}, {"action": np.arange(10, 12)}])
        >>> step = episodes.unroll({"action": [0, 1]})[2]
        >>> step["action"].tolist(), step["in_episode"]["action"].tolist()
        ([2, 2], [True, False])
        """
        return Dataset(_ops.batch.unroll.unroll(self._node, windows))

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Dataset[T_co]], Dataset[R]],
        window_size: int | None = None,
        window_size_func: Callable[[Any], int] | None = None,
    ) -> Dataset[R]:
        """Collects elements by an integer key, and streams ``reduce_func(key, window)`` for each full window.

        The windows that are not full follow at the end, by ascending key.

        Args:
            window_size_func: In place of `window_size`, a function from a key to the size of its windows.

        >>> list(Dataset.range(4).group_by_window(lambda x: x % 2, lambda key, ds: ds.batch(2), 2))
        [array([0, 2]), array([1, 3])]
        """
        return Dataset(
            _ops.batch.group.group_by_window(
                self._node, key_func, reduce_func, window_size, window_size_func, Dataset, node_of
            )
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset[Any]:
        """A stream of padded batches, each of elements of like length.

        Args:
            bucket_boundaries: The length at which each bucket after the first begins, ascending.
            bucket_batch_sizes: One for each bucket, so one more than there are boundaries.
            pad_to_bucket_boundary: Pad to the longest length that the bucket takes, not the longest in the batch.
                Every length must then be below the last boundary.
            no_padding: Stack the elements as `batch` does.

        >>> rows = Dataset.from_sequence([[1], [2, 2, 2], [3]])
        >>> [batch.tolist() for batch in rows.bucket_by_sequence_length(len, [2], [2, 2])]
        [[[1], [3]], [[2, 2, 2]]]
        """
        return Dataset(
            _ops.batch.group.bucket_by_length(
                self._node, element_length_func, bucket_boundaries, bucket_batch_sizes, padded_shapes, padding_values,
                pad_to_bucket_boundary, no_padding, drop_remainder,
            )
        )  # fmt: skip

    def distribute(
        self, num_replicas: int, rank: int, *, allow_empty: bool = False, mask: str | None = None
    ) -> Dataset[Any]:
        """After `batch`, this rank's slice of every global batch. All ranks take the same number of steps.

        Args:
            allow_empty: Give a rank no rows of a short last batch, in place of repeating some.
            mask: Fill every slice up to one size by repeating rows, and add a boolean leaf of this name (last, in a
                tuple) that is false for those.

        >>> list(Dataset.range(8).batch(4).distribute(2, 1))
        [array([2, 3]), array([6, 7])]
        >>> Dataset.range(7).batch(4).distribute(2, 1, mask="valid")[1]
        (array([6, 4]), array([ True, False]))
        """
        return Dataset(_ops.ranks.distribute.distribute(self._node, num_replicas, rank, allow_empty, mask))

    # Running

    def cache(self, filename: Any = "") -> Dataset[T_co]:
        """Epoch 0 of a finite dataset, kept in memory or in files, as an indexed dataset.

        Args:
            filename: A folder, which later runs of the same pipeline read too. By default it is kept in memory.

        >>> Dataset.range(9).filter(lambda x: x % 2).cache().batch(4)[0]
        array([1, 3, 5, 7])
        """
        return Dataset(_ops.cache.memory.cache(self._node, filename))

    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        checkpoint_args: Any = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes one epoch to a folder or URL as sharded TFRecords, which `load` and TensorFlow can read.

        Args:
            compression: ``"GZIP"`` or ``"ZLIB"``.
            shard_func: Gives each element's shard number.
            checkpoint_args: Not supported.

        >>> Dataset.from_tensor_slices({"x": [1.5]}).save(folder / "saved")
        >>> len(Dataset.load(folder / "saved"))
        1
        """
        _ops.cache.save.save(self._node, path, compression, shard_func, checkpoint_args, storage_options)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        """Runs an epoch, and returns the last result of ``reduce_func(state, element)``.

        >>> int(Dataset.range(5).reduce(0, lambda total, x: total + x))
        10
        """
        return _ops.access.reduce(iter(self), initial_state, reduce_func)

    def get_single_element(self) -> T_co:
        """The only element. Raises ValueError if there are none or several.

        >>> Dataset.range(3).batch(3).get_single_element()
        array([0, 1, 2])
        """
        element: T_co = _ops.access.single_element(iter(self))
        return element

    def prefetch(self, buffer_size: int | None = AUTOTUNE) -> Dataset[T_co]:
        """Makes elements in the background, at least `buffer_size` ahead; by default a few megabytes of them.

        >>> list(Dataset.range(2).batch(2).prefetch())
        [array([0, 1])]
        """
        return Dataset(_ops.prefetch.prefetch(self._node, buffer_size))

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
        with explaining_depth(self._node) as node:
            return _ops.access.length(node)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> T_co:
        with explaining_depth(self._node) as node:
            element: T_co = _ops.access.element(node, index)
        return element

    def cardinality(self) -> int:
        """The number of elements in an epoch, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`.

        >>> Dataset.range(5).batch(2).cardinality()
        3
        """
        with explaining_depth(self._node) as node:
            return node.length

    @property
    def element_spec(self) -> Any:
        """The `TensorSpec`s of an element. After a user's function they are inferred from the first few.

        >>> Dataset.range(5).batch(2).element_spec
        TensorSpec(shape=(None,), dtype=int64)
        """
        with explaining_depth(self._node) as node:
            # A copy, since the caller may change its dicts.
            return structure.map_leaves(lambda spec: spec, node.spec)

    def explain(self) -> str:
        """The tree of stages: each one's length and spec, whether it is native and indexed, and how it resumes.

        >>> "shuffle" in Dataset.range(5).shuffle().explain()
        True
        """
        return _inspect.explain.text(self._node)

    def __repr__(self) -> str:
        return _inspect.explain.summary(self._node)

    def _repr_html_(self) -> str:
        return _inspect.explain.html(self._node)
