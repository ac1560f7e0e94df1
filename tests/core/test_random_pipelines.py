"""Random pipelines of every operator resume from every position, whatever the threads, workers and prefetch depth.

PLAIT_PIPELINES=start:stop runs other seeds. A failure prints the recipe of its pipeline.
"""

import itertools
import json
import os
import random
import re
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow
import pytest
from support import plain, stream, write_records

from plait import Dataset, FixedLengthRecordDataset, StateError, TextLineDataset, TFRecordDataset, _native, image
from plait.io import FixedLenFeature

SEEDS = range(*map(int, os.environ.get("PLAIT_PIPELINES", "0:100").split(":")))
PROCESS_SEEDS = SEEDS[::11]
STEPS = 14
SPEC = {"n": FixedLenFeature((), np.int64)}


class Knobs(NamedTuple):
    """What must never change the output."""

    threads: int = 1
    workers: int | None = None
    depth: int = 0
    processes: bool = False


KNOBS = [Knobs(), Knobs(2, 2, 1), Knobs(3, None, -1), Knobs(1, 3, 5)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for part, count in enumerate([3, 0, 5, 2]):
        write_records(folder / f"r{part}", [{"n": 10 * part + n} for n in range(count)], "GZIP" if part == 2 else None)
    (folder / "lines").write_bytes(b"1\n2\r\n3\n5\n8\n13")
    (folder / "fixed").write_bytes(b"#112233445566")
    Dataset.range(40, 49).save(folder / "saved")
    return folder


@pytest.fixture(autouse=True)
def _restore_threads(monkeypatch):
    monkeypatch.setenv("PLAIT_NUM_THREADS", "")


def total(*parts):
    """Any element as one number that depends on each of its values and on their order."""
    number = 0
    for part in parts:
        part = list(part.values()) if isinstance(part, dict) else plain(part)
        number = (31 * number + (total(*part) if isinstance(part, list | tuple) else int(part))) % 1009
    return np.int64(number)


def fragile(x):
    if x % 4 == 1:
        raise ArithmeticError(x)
    return x


def ramp(x):
    return np.arange(x % 4) + x


class Builder:
    """Makes the same pipeline of int64 scalars from the same seed. Only `pick` and `seed` draw."""

    def __init__(self, seed, knobs, folder):
        self.rng, self.knobs, self.folder = random.Random(seed), knobs, folder
        self.recipe = []
        self.explicit = self.rng.random() < 0.4
        self.fragile = False
        # Each seed has one operator that it is sure to try, so that any run of seeds covers them all.
        self.due = list(STEPS_BY_NAME)[seed % len(STEPS_BY_NAME)]

    def pick(self, *options):
        self.recipe.append(f"<{(index := self.rng.randrange(len(options)))}>")
        return options[index]

    def seed(self):
        return self.pick(0, 1) if self.explicit else self.pick(None, None, 3)

    @property
    def calls(self):
        return {"num_parallel_calls": self.knobs.workers, "processes": self.knobs.processes}

    def pipeline(self, length, source=None):
        self.recipe.append("(")
        name = self.rng.choice(list(SOURCES))
        self.recipe.append(name)
        ds = SOURCES[name](self) if source is None else source
        while length:
            name = self.rng.choice(list(STEPS_BY_NAME))
            if self.due and self.rng.random() <= 1 / length:
                name, self.due = self.due, None
            self.recipe.append(name)
            try:
                ds = STEPS_BY_NAME[name](self, ds)
            except ValueError:
                # It needs positions, an end or seeds that this input lacks.
                self.recipe.append("refused")
                continue
            length -= 1
            ds = self.perhaps_prefetched(ds)
        self.recipe.append(")")
        return ds

    def perhaps_prefetched(self, ds):
        return self.pick(ds, ds, ds.prefetch(self.knobs.depth))

    def failing(self, ds):
        """Some elements raise. Their errors pass through the later operators, to be dropped at the end."""
        self.fragile = True
        return ended(ds).map(fragile, **self.calls)

    def other(self):
        return self.pipeline(self.rng.choice([0, 0, 1, 2]))

    def filled(self):
        """An input that is never empty."""
        ds = self.other().take(self.pick(2, 6)).concatenate(Dataset.range(70, 72))
        return self.perhaps_prefetched(self.pick(ds, ds.shuffle(3, self.seed()).repeat()))

    def last(self, ds):
        """An operator whose elements are not scalars."""
        ds = ds.take(40).ignore_errors() if self.fragile else ds
        return self.pick(
            lambda: ds,
            lambda: ds.batch(self.pick(1, 2, 3), self.pick(False, True)),
            lambda: ds.enumerate().batch(2),
            lambda: Dataset.zip({"a": ds.batch(2), "b": ds}),
            lambda: ds.map(ramp).padded_batch(3),
            lambda: ds.window(3, 2),
        )().prefetch(self.knobs.depth)


def ended(ds):
    """For the operators that would never return on an endless input."""
    return ds.take(30)


def finite_indexed(ds):
    return ended(ds).cache()


def numbers(records):
    return records.parse(SPEC).map(lambda row: row["n"])


def inner(b):
    seed = b.seed()
    return b.pick(
        lambda x: Dataset.range(x % 4),
        lambda x: Dataset.range(x, x + 3).shuffle(seed=seed),
        lambda x: Dataset.range(x, x + 4).filter(lambda y: y % 2),
        lambda x: stream([x, x + 1]),
    )


def floats(ds):
    return ds.map(lambda x: np.float32(x))


def sampled(b, ds):
    ds = finite_indexed(ds.concatenate(Dataset.range(4))).take(4)
    return ds.sample([1, 0, 2, 3], 9, seed=b.seed())


def file_cache(b, ds):
    name = "".join(b.recipe).encode()
    # A file cannot hold an element's error, and serves only pipelines with the same seeds.
    fits = b.explicit and not b.fragile
    return ended(ds).cache(b.folder / f"cache-{_native.crc32c(name)}") if fits else finite_indexed(ds)


SOURCES = {
    "range": lambda b: Dataset.range(b.pick(0, 1, 5, 12, 40)),
    "from_tensor_slices": lambda b: Dataset.from_tensor_slices([3, 1, 4, 1, 5, 9, 2, 6]),
    "from_tensors": lambda b: Dataset.from_tensors(7),
    "from_sequence": lambda b: Dataset.from_sequence(list(np.arange(20, 29)), **b.calls),
    "from_arrow": lambda b: Dataset.from_arrow(pyarrow.table({"n": np.arange(30, 39)})).map(lambda row: row["n"]),
    "from_generator": lambda b: stream(list(np.arange(b.pick(0, 4, 11)))),
    "counter": lambda b: Dataset.counter(5),
    "random": lambda b: Dataset.random(b.seed(), b.pick(False, True)).map(total),
    "TFRecordDataset": lambda b: numbers(TFRecordDataset(b.folder / "r*", on_error=b.pick("raise", "skip"))),
    "list_files": lambda b: numbers(TFRecordDataset(Dataset.list_files(b.folder / "r*", seed=b.seed()))),
    "interleaved files": lambda b: numbers(
        Dataset.list_files(b.folder / "r*", seed=b.seed()).interleave(TFRecordDataset, b.pick(2, None), b.pick(1, 2))
    ),
    "TextLineDataset": lambda b: TextLineDataset([b.folder / "lines"] * 2).map(total),
    "FixedLengthRecordDataset": lambda b: FixedLengthRecordDataset(b.folder / "fixed", 2, 1).map(total),
    "load": lambda b: Dataset.load(b.folder / "saved"),
}

STEPS_BY_NAME = {
    "shuffle": lambda b, ds: ds.shuffle(b.pick(1, 3, 5, 100), b.seed(), b.pick(True, True, False)),
    "whole shuffle": lambda b, ds: ended(ds).shuffle(seed=b.seed()),
    "repeat": lambda b, ds: ds.repeat(b.pick(None, 0, 2, 3)),
    "take": lambda b, ds: ds.take(b.pick(0, 3, 7, 50)),
    "skip": lambda b, ds: ds.skip(b.pick(1, 4)),
    "shard": lambda b, ds: ds.shard(b.pick(2, 3), b.pick(0, 1)),
    "select": lambda b, ds: ds.concatenate(Dataset.range(4)).select([3, 0, 0, 2, 1]),
    "select by a dataset": lambda b, ds: Dataset.range(100, 107).shuffle(seed=b.seed()).select(ds.map(lambda x: x % 7)),
    "batched map": lambda b, ds: ds.map(lambda x: x + 1, batched=True, **b.calls),
    "decode": lambda b, ds: ds.map(lambda x: b"%d" % x).decode(b.pick(int, np.int64)),
    "read_files": lambda b, ds: ds.map(lambda x: ("lines", "fixed")[x % 2]).read_files(root=b.folder).map(len),
    "sample": sampled,
    "sample_groups": lambda b, ds: (
        ds.concatenate(Dataset.range(7)).take(7).sample_groups([*"abacabb"], 2, 2, seed=b.seed())
    ),
    "combinations": lambda b, ds: ds.take(5).combinations().map(total),
    "split": lambda b, ds: ended(ds).split([0.3, 0.7], shuffle=b.pick(True, False))[b.pick(0, 1)],
    "at_epoch": lambda b, ds: Dataset.zip(ds.at_epoch(b.pick(0, 5)), Dataset.counter()).map(total),
    "enumerate": lambda b, ds: ds.enumerate(2).map(total),
    "filter": lambda b, ds: ended(ds).filter(b.pick(lambda x: x % 3, lambda x: x % 5 == 0)),
    "take_while": lambda b, ds: ds.take_while(lambda x: x % 11 != 10),
    "unique": lambda b, ds: ended(ds).map(lambda x: x % 7).unique(),
    "ignore_errors": lambda b, ds: ended(ds).map(fragile, **b.calls).ignore_errors(),
    "errors": Builder.failing,
    "scan": lambda b, ds: ds.scan(1, lambda state, x: (total(state, x), total(x, state))),
    "map": lambda b, ds: ds.map(lambda x: x + 1, **b.calls),
    "random_map": lambda b, ds: ds.random_map(lambda x, rng: x + rng.integers(99), seed=b.seed(), **b.calls),
    "random_crop": lambda b, ds: (
        ds.map(lambda x: {"image": (np.arange(27).reshape(3, 3, 3) + x).astype(np.uint8)})
        .random_crop((2, 2), keys="image", flip=True, seed=b.seed())
        .map(total)
    ),
    "augment": lambda b, ds: (
        ds.map(lambda x: {"image": (np.arange(27).reshape(3, 3, 3) + x).astype(np.uint8)})
        .augment(image.RandomCrop(2), views=b.pick(None, {"a": [], "b": [image.RandAugment()]}), seed=b.seed())
        .map(total)
    ),
    "one_hot": lambda b, ds: ds.map(lambda x: x % 5).one_hot(None, 5).map(lambda x: int(x @ np.arange(5))),
    "batch": lambda b, ds: ds.batch(b.pick(2, 3), b.pick(False, True)).map(total),
    "padded_batch": lambda b, ds: ds.map(ramp).padded_batch(2).map(total),
    "ragged_batch": lambda b, ds: ds.map(ramp).ragged_batch(2).map(total),
    "unbatch": lambda b, ds: b.pick(ds.batch(3), ds.batch(2, True), ended(ds).map(ramp)).unbatch(),
    "lanes": lambda b, ds: ended(ds).shuffle(3, b.seed()).repeat(b.pick(1, 2)).batch(4, lanes=2).map(total),
    "pack": lambda b, ds: ended(ds).map(ramp).pack(4, split=b.pick(False, True), buffer_size=3).map(total),
    "unroll": lambda b, ds: (
        ended(ds).map(lambda x: {"steps": ramp(x)}).cache().unroll({"steps": b.pick(0, [-1, 0, 2])}).map(total)
    ),
    "rebatch": lambda b, ds: ds.batch(b.pick(2, 5)).rebatch(b.pick(3, [1, 4]), b.pick(False, True)).map(total),
    "distribute": lambda b, ds: ds.batch(3).distribute(1, 0).map(total),
    "distribute to two": lambda b, ds: Dataset.zip(ds.batch(3).distribute(2, 1).at_epoch(1), Dataset.counter()).map(
        total
    ),
    "window": lambda b, ds: ds.window(b.pick(2, 3), b.pick(1, 2, 4), b.pick(1, 2), b.pick(False, True)).flat_map(
        lambda window: window
    ),
    "group_by_window": lambda b, ds: ds.group_by_window(lambda x: x % 3, lambda _, rows: rows, b.pick(2, 3)),
    "bucket_by_sequence_length": lambda b, ds: ds.map(ramp).bucket_by_sequence_length(len, [2], [2, 3]).map(total),
    "flat_map": lambda b, ds: ended(ds).flat_map(inner(b)),
    "interleave": lambda b, ds: ended(ds).interleave(inner(b), b.pick(2, 3, None), b.pick(1, 2), b.knobs.workers),
    "cache": lambda b, ds: finite_indexed(ds),
    "file cache": file_cache,
    "concatenate": lambda b, ds: b.pick(lambda: ds.concatenate(b.other()), lambda: b.other().concatenate(ds))(),
    "zip": lambda b, ds: Dataset.zip(ds, b.pick(b.other, lambda: ds)()).map(total),
    "led zip": lambda b, ds: Dataset.zip(ds.take(b.pick(4, 9)), b.filled(), lead=0).map(total),
    "product": lambda b, ds: Dataset.product(ds.take(4), b.other().take(3), order=b.pick("rows", "balanced")).map(
        total
    ),
    "mixup": lambda b, ds: b.pick(
        lambda: floats(ended(ds)).mixup(floats(b.filled()), probability=b.pick(1, 0.5), seed=b.seed()),
        lambda: floats(ended(ds)).mixup(seed=b.seed()),
        lambda: floats(ds).mixup(partner="adjacent", probability=b.pick(1, 0.5), seed=b.seed()),
    )().map(total),
    "mix": lambda b, ds: Dataset.mix(
        [ds.concatenate(Dataset.range(1)), b.filled(), Dataset.range(3)],
        [2, 1, 0.3],
        schedule=b.pick(None, {5: [0, 1, 1]}),
    ),
    "led mix": lambda b, ds: Dataset.mix([Dataset.range(3), ds.concatenate(Dataset.range(1))], [1, 2.5], lead=0),
    "choose_from_datasets": lambda b, ds: Dataset.choose_from_datasets(
        [ds, b.other()], ended(b.other()).map(lambda x: x % 2), b.pick(True, False)
    ),
    "sample_from_datasets": lambda b, ds: Dataset.sample_from_datasets(
        [ds, b.other()],
        b.pick(None, [3, 1], Dataset.from_tensor_slices([[1, 0], [0.5, 0.5], [0, 1]]).repeat(9)),
        b.seed(),
        b.pick(True, False),
        b.pick(True, False),
    ),
}


def check(seed, folder, all_knobs):
    def make(knobs):
        os.environ["PLAIT_NUM_THREADS"] = str(knobs.threads)
        builder = Builder(seed, knobs, folder)
        return builder.last(builder.pipeline(builder.rng.randint(1, 4))), " ".join(builder.recipe)

    ds, recipe = make(all_knobs[seed % len(all_knobs)])
    print(recipe)
    epochs, states = [], []
    for epoch in range(3):
        with iter(ds) as elements:
            epochs.append([])
            states.append((epoch, 0, elements.state_dict()))
            while len(epochs[-1]) < STEPS and (element := next(elements, None)) is not None:
                epochs[-1].append(plain(element))
                states.append((epoch, len(epochs[-1]), elements.state_dict()))
            states.append((epoch, len(epochs[-1]), elements.state_dict()))
    # The states of the two epochs alternate between the positions, so that each position is tried.
    chosen = [
        (epoch, step, state)
        for epoch, step, state in states
        if epoch < 2 and (not step or step % 2 == epoch or step == len(epochs[epoch]))
    ]
    for (epoch, step, state), knobs in zip(chosen, itertools.cycle(all_knobs)):
        where = f"epoch {epoch}, step {step}, {knobs}"
        ds, _ = make(knobs)
        with iter(ds) as resumed:
            resumed.load_state_dict(json.loads(json.dumps(state)))
            rest = [plain(element) for element in itertools.islice(resumed, min(2, STEPS - step))]
            # A state that is taken after a resume must be as good as the first.
            resumed.load_state_dict(json.loads(json.dumps(resumed.state_dict())))
            rest += [plain(element) for element in itertools.islice(resumed, STEPS - step - len(rest))]
        assert rest == epochs[epoch][step:], where
        with iter(ds) as following:
            assert [plain(element) for element in itertools.islice(following, 4)] == epochs[epoch + 1][:4], where


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_resumes_from_every_position(seed, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        check(seed, folder, KNOBS)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", PROCESS_SEEDS)
def test_worker_processes_change_nothing(seed, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        check(seed, folder, [Knobs(), Knobs(2, 2, 2, True), *KNOBS, *KNOBS])


def check_change(seed, folder):
    """A run that grows at some step must be the one that had grown at its start, whose past must be the old run's."""
    rng = random.Random(seed)
    count, epoch, size = rng.randint(1, 2), rng.choice([0, 2]), rng.randint(1, 3)
    streams, reshuffle = [rng.random() < 0.25 for _ in range(3)], rng.random() < 0.8

    def make(size, joins=None):
        builder, inputs = Builder(seed, KNOBS[seed % len(KNOBS)], folder), {}
        for at in range(count + (joins is not None)):
            # The first state cannot bring the new input's seed.
            given = at if builder.explicit or at == count else None
            rows = Dataset.range(100 * at, 100 * at + 7).shuffle(None, given, reshuffle)
            inputs[f"set {at}"] = rows.filter(lambda _: True) if streams[at] else rows
        weights = {key: int(at < count) for at, key in enumerate(inputs)}
        mixed = Dataset.mix(inputs, weights, schedule=None if joins is None else {joins: dict.fromkeys(inputs, 1)})
        ds = builder.pipeline(builder.rng.randint(1, 3), mixed)
        return (ds.take(40).ignore_errors() if builder.fragile else ds).batch(size).at_epoch(epoch), builder.recipe

    def rows(ds, state, steps):
        with iter(ds) as batches:
            batches.load_state_dict(state, allow_changes=True)
            found = [row for batch in itertools.islice(batches, steps) for row in plain(batch)]
            return found, json.loads(json.dumps(batches.state_dict()))

    old, recipe = make(size)
    print(*recipe)
    start = iter(old).state_dict()
    past, state = rows(old, start, rng.randint(1, 3))
    if make(2, 0)[1] != recipe:
        return "other operators"
    # The first refusal names the earliest position at which the new input may come in.
    joins = 0
    try:
        try:
            rows(make(2, joins)[0], state, 0)
        except StateError as error:
            joins = int((re.search(r"before position (\d+)", str(error)) or [0, 0])[1])
        grown = make(2, joins)[0]
        first, state = rows(grown, state, 2)
    except StateError as error:
        assert re.search("cannot tell how far|holds all of its epoch|another order|steps is", str(error))
        return "refused"
    seen = past + first + rows(make(3, joins)[0], state, 3)[0]
    assert seen == rows(make(1, joins)[0], start, len(past) + 13)[0]
    return "changed"


def test_a_random_pipeline_may_gain_an_input_and_change_its_batch_size(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        outcomes = [check_change(seed, folder) for seed in SEEDS]
    assert outcomes.count("changed") > 0.7 * len(SEEDS)


def test_every_method_that_makes_a_dataset_is_tried():
    looking = {"as_numpy_iterator", "cardinality", "element_spec", "explain", "get_single_element", "reduce", "save"}
    tried = {*SOURCES, *STEPS_BY_NAME, "apply", "parse", "prefetch"}
    assert {name for name in vars(Dataset) if not name.startswith("_")} - looking <= tried
