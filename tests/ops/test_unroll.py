"""`unroll` against a plain model, from every kind of source, and with the other operators."""

import itertools
import pickle

import numpy as np
import pytest
import tfds_folders as tfds
from media_samples import by_pillow, encode, noise, photo
from support import plain, stream, values, write_records

import plait
from plait import Dataset, ParseError, Ragged, StateError, TensorSpec, TFDSDataset, TFRecordDataset, image
from plait._core import structure
from plait._core.specs import fits, spec_of_leaf
from plait.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    ImageFeature,
    RawFeature,
    VarLenFeature,
    serialize_example,
)
from plait.testing import check_resume

SPEC = {
    "id": FixedLenFeature((), np.int64),
    "goal": VarLenFeature(np.float32),
    "action": FixedLenSequenceFeature((2,), np.float32, allow_missing=True),
    "time": VarLenFeature(np.int64),
    "word": VarLenFeature(bytes),
}
STEPPED = "action", "time", "word"


def episodes(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "id": np.int64(number),
            "goal": rng.random(2, np.float32),
            "action": rng.random((length, 2), np.float32),
            # Varints of every length.
            "time": rng.integers(-(2**62), 2**62, length) >> rng.integers(0, 63, length),
            "word": np.array([b"%d" % step * (step % 3) for step in range(length)], object),
        }
        for number, length in enumerate(lengths)
    ]


def model(rows, windows):
    made = []
    for episode in map(plain, rows):
        length = len(episode[next(iter(windows))])
        for step in range(length):
            element = {**episode, "in_episode": {}}
            for key, offsets in windows.items():
                if isinstance(offsets, int):
                    element[key] = episode[key][min(max(step + offsets, 0), length - 1)]
                else:
                    element[key] = [episode[key][min(max(step + offset, 0), length - 1)] for offset in offsets]
                    element["in_episode"][key] = [0 <= step + offset < length for offset in offsets]
            made.append(element)
    return made


def records(rows, folder, compression=None):
    examples = [{key: np.ravel(value) for key, value in row.items() if np.size(value)} for row in rows]
    paths = [
        write_records(folder / name, part, compression) for name, part in [("a", examples[:2]), ("b", examples[2:])]
    ]
    return TFRecordDataset(paths).parse(SPEC)


def sequences(rows, folder):
    examples = [
        serialize_example({key: row[key] for key in ("id", "goal")}, {key: list(row[key]) for key in STEPPED})
        for row in rows
    ]
    lists = {"action": ((2,), np.float32), "time": ((), np.int64), "word": ((), bytes)}
    context = {key: SPEC[key] for key in ("id", "goal")}
    parsed = TFRecordDataset(write_records(folder / "s", examples))
    return parsed.parse(context, {key: FixedLenSequenceFeature(*spec) for key, spec in lists.items()})


def ragged(rows, _):
    splits = np.cumsum([0, *(len(row["time"]) for row in rows)])
    columns = {key: np.stack([row[key] for row in rows]) for key in ("id", "goal")}
    return Dataset.from_tensor_slices(
        columns | {key: Ragged(np.concatenate([row[key] for row in rows]), splits) for key in STEPPED}
    )


def table(rows, _):
    pa = pytest.importorskip("pyarrow")
    kinds = [pa.int64(), pa.list_(pa.float32()), pa.list_(pa.list_(pa.float32(), 2))]
    schema = pa.schema(zip(SPEC, [*kinds, pa.list_(pa.int64()), pa.list_(pa.binary())], strict=True))
    return Dataset.from_arrow(pa.Table.from_pylist(list(map(plain, rows)), schema))


def folder_of(rows, folder, file_format="tfrecord"):
    features = {
        "id": tfds.tensor(),
        "goal": tfds.tensor((2,), "float32"),
        "action": tfds.sequence(tfds.tensor((2,), "float32")),
        "time": tfds.sequence(tfds.tensor()),
        "word": tfds.sequence(tfds.feature("Text", text={})),
    }
    examples = [{key: np.ravel(value) for key, value in row.items() if np.size(value)} for row in [rows[-1], *rows]]
    return TFDSDataset(tfds.write(folder, features, file_format, train=[examples[:3], examples[3:]]), "train[1:]")


SOURCES = {
    "list": lambda rows, _: Dataset.from_sequence(rows),
    "map": lambda rows, _: Dataset.range(len(rows)).map(rows.__getitem__),
    "cache": lambda rows, _: stream(rows).cache(),
    "ragged": ragged,
    "table": table,
    "records": records,
    "gzip": lambda rows, folder: records(rows, folder, "GZIP"),
    "chosen": lambda rows, folder: records(rows[::-1], folder).select(range(len(rows))[::-1]),
    "joined": lambda rows, folder: records(rows[:3], folder).concatenate(Dataset.from_sequence(rows[3:])),
    "tfds": folder_of,
    "array_record": lambda rows, folder: folder_of(rows, folder, "array_record"),
}


def random_case(seed):
    rng = np.random.default_rng(seed)
    windows = {
        key: int(rng.integers(-3, 4)) if rng.random() < 0.3 else rng.integers(-6, 7, rng.integers(1, 5)).tolist()
        for key in rng.permutation(STEPPED)[: rng.integers(1, 4)].tolist()
    }
    return episodes([3, *rng.integers(0, 7, 4), 2], seed), windows


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_it_gives_what_a_plain_loop_does(source, seed, tmp_path):
    rows, windows = random_case(seed)
    ds, wanted = source(rows, tmp_path).unroll(windows), model(rows, windows)
    assert len(ds) == len(wanted) and values(ds) == wanted
    order = np.random.default_rng(seed).integers(0, len(ds), 20)
    assert values(ds.select(order).prefetch()) == [wanted[at] for at in order]
    if len(windows) == len(STEPPED):
        assert values(ds.batch(4).unbatch()) == wanted
    for (path, leaf), (same, spec) in zip(structure.leaves(ds[1]), structure.leaves(ds.element_spec), strict=True):
        assert path == same and fits(spec_of_leaf(leaf).shape, spec.shape) and spec_of_leaf(leaf).dtype == spec.dtype


@pytest.mark.parametrize("seed", range(6))
def test_a_sequence_example_gets_its_masks_last(seed, tmp_path):
    rows, windows = random_case(seed)
    ds = sequences(rows, tmp_path).unroll({(1, key): offsets for key, offsets in windows.items()})
    joined = [{**context, **lists, "in_episode": masks.get(1, {})} for context, lists, masks in values(ds)]
    assert joined == model(rows, windows)


def test_the_most_specific_key_wins_and_the_masks_mirror_the_nesting():
    steps = {"seen": {"near": np.arange(3), "far": np.arange(3) * 10}, "done": np.arange(3) == 2}
    ds = Dataset.from_tensors({"steps": steps, "task": "stack"})
    ds = ds.unroll({("steps", "seen", "far"): [1], "steps": 0, ("steps", "seen"): [-1, 0]})
    assert plain(ds[0]) == {
        "steps": {"seen": {"near": [0, 0], "far": [10]}, "done": False},
        "task": "stack",
        "in_episode": {"steps": {"seen": {"near": [False, True], "far": [True]}}},
    }


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_episodes_of_one_length_can_be_an_array(layout):
    frames = layout(noise(3, 5, 2, 2))
    wanted = model([{"x": episode} for episode in frames], {"x": [-1, 2]})
    assert values(Dataset.from_tensor_slices({"x": frames}).unroll({"x": [-1, 2]})) == wanted
    assert values(Dataset.from_sequence([{"x": x} for x in frames]).unroll({"x": [-1, 2]})) == wanted


def test_lists_are_arrays():
    ds = Dataset.from_sequence([{"x": [1, 2.5], "frames": [np.zeros(2), np.ones(2)]}]).unroll({"x": 0, "frames": [1]})
    assert [(step["x"].dtype, step["x"], step["frames"].tolist()) for step in ds] == [
        (np.float32, 1, [[1, 1]]),
        (np.float32, 2.5, [[1, 1]]),
    ]


def test_a_step_shares_no_memory_with_its_episode_or_its_neighbours():
    rows = episodes([3])
    ds = Dataset.from_sequence(rows).unroll({"action": [0, 1], "time": [0, 1]})
    before = values(ds)
    for step, wanted in zip(ds, before, strict=True):
        step["in_episode"]["action"][:] = False
        assert plain(step["goal"]) == wanted["goal"] and step["in_episode"]["time"][0]
        step["action"][:] = step["goal"][:] = -1
    assert values(ds) == before


def test_reading_in_order_makes_each_episode_once_after_counting():
    rows, calls = episodes([300, 200]), []
    ds = Dataset.range(2).map(lambda at: calls.append(at) or rows[at]).unroll({"time": 0})
    assert len(ds) == 500
    calls.clear()
    assert len(list(ds)) == 500 and calls == [0, 1]


@pytest.mark.parametrize("lengths", [[], [0, 0, 0]])
def test_no_steps_make_an_empty_dataset(lengths, tmp_path):
    for ds in (records(episodes(lengths), tmp_path), Dataset.from_sequence(episodes(lengths))):
        assert list(ds.unroll({"time": [0, 1]}).shuffle().batch(2)) == []


# Pictures


def film(folder, lengths, name="film", first=0):
    """A file of episodes, and all their frames."""
    frames = [
        [encode(photo(16, 24, first + 100 * at + step), "JPEG") for step in range(n)] for at, n in enumerate(lengths)
    ]
    path = write_records(folder / name, [{"image": own, "time": range(len(own))} for own in frames])
    return TFRecordDataset(path).parse({"image": VarLenFeature(bytes), "time": VarLenFeature(np.int64)}), frames


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("offsets", [0, [-1, 0]])
def test_only_the_frames_that_are_used_are_decoded(offsets, before, in_memory, tmp_path, jobs):
    (ds, frames), pictures = film(tmp_path, [9, 30]), {"image": ImageFeature()}
    ds = Dataset.from_sequence([{"image": own} for own in frames]) if in_memory else ds
    ds = ds.decode(pictures).unroll({"image": offsets}) if before else ds.unroll({"image": offsets}).decode(pictures)
    jobs.clear()
    (batch,) = ds.select([0, 9, 20]).map(lambda step: step["image"]).batch(3)
    wanted = model([{"image": np.stack(list(map(by_pillow, own)))} for own in frames], {"image": offsets})
    assert batch.tolist() == [wanted[at]["image"] for at in (0, 9, 20)]
    assert sum(job.rows("decode_jpeg") for job in jobs) == 3 * np.size(offsets)


def test_a_window_is_read_decoded_and_augmented_as_a_clip_in_one_job(tmp_path, jobs):
    ds = film(tmp_path, [4, 3])[0].unroll({"image": [-1, 0], "time": 0}).decode({"image": ImageFeature()})
    jobs.clear()
    found = ds.augment(image.CenterCrop(8), image.RandomHorizontalFlip(1)).at_epoch(0).batch(7)[0]["image"]
    assert [job.kernels.count("decode_jpeg") for job in jobs if "augment_picture" in job.kernels] == [2]
    assert np.array_equal(found, ds.batch(7)[0]["image"][:, :, 4:12, 15:7:-1])


def test_frames_of_other_formats_and_sizes(tmp_path):
    frames = [encode(noise(8, 8, 3)), encode(photo(8, 8), "JPEG"), encode(photo(9, 8), "JPEG"), b"no picture"]
    ds = TFRecordDataset(write_records(tmp_path / "a", [{"image": frames}])).parse({"image": VarLenFeature(bytes)})
    ds = ds.unroll({"image": [0, 1]}).decode({"image": ImageFeature()})
    for view in (ds, ds.augment(image.CenterCrop(8))):
        assert np.array_equal(view[0]["image"], list(map(by_pillow, frames[:2])))
        with pytest.raises(ParseError, match="a, record 0: 'image' has steps of different shapes"):
            view[1]
        with pytest.raises(ParseError, match="a, record 0: 'image' is not"):
            view[3]


def test_only_the_files_of_the_frames_that_are_used_are_read(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode())
    ds = Dataset.from_sequence([{"frame": ["a", "b", "absent"]}]).read_files("frame", root=tmp_path)
    assert ds.unroll({"frame": [0, 1]})[0]["frame"].tolist() == [b"a", b"b"]


def test_a_function_decodes_only_the_steps_that_are_used(tmp_path):
    seen = []
    ds = records(episodes([50]), tmp_path).decode({"word": lambda data: seen.append(data) or len(data)})
    ds = ds.unroll({"word": [0, 1]})
    assert len(ds) == 50
    seen.clear()
    assert ds[10]["word"].tolist() == [2, 4] and seen == [b"10", b"1111"]


# With the other operators


def mixture(folder, rank=None):
    sets = [film(folder, [5 + at, 7, 3], f"set{at}", 1000 * at)[0] for at in range(3)]
    sets = [ds.unroll({"image": [-1, 0], "time": range(4)}).shuffle(seed=at) for at, ds in enumerate(sets)]
    ds = Dataset.mix(sets, [5, 3, 2]).decode({"image": ImageFeature()}).batch(16)
    return ds if rank is None else ds.distribute(8, rank)


def test_a_mixture_resumes_far_on_with_no_more_work_than_at_its_start(tmp_path, jobs):
    ds, work = mixture(tmp_path), []
    for step in (1, 10**6):
        with iter(mixture(tmp_path)) as it:
            state = it.state_dict()
        state["mark"] = [0, step, None]
        state["checksum"] = plait._core.state._checksum(state)
        jobs.clear()
        with iter(mixture(tmp_path)) as it:
            it.load_state_dict(state)
            batch = next(it)
        work.append((sum(job.rows("read") for job in jobs), sum(job.rows("decode_jpeg") for job in jobs)))
        assert plain(batch) == plain(ds.at_epoch(0)[step])
    assert work == [(16 * 6, 16 * 2)] * 2


def test_each_of_eight_ranks_decodes_an_eighth_of_the_frames(tmp_path, jobs):
    whole = np.stack([batch["image"] for batch in mixture(tmp_path).take(5)])
    for rank in range(8):
        ds = mixture(tmp_path, rank).take(5)
        jobs.clear()
        assert np.array_equal([batch["image"] for batch in ds], whole[:, 2 * rank : 2 * rank + 2])
        assert sum(job.rows("decode_jpeg") for job in jobs) == 5 * 16 * 2 // 8


@pytest.mark.parametrize("source", ["list", "records"])
def test_it_resumes_is_pickled_and_is_cached(source, tmp_path):
    base = SOURCES[source](episodes([3, 0, 4]), tmp_path)
    ds = base.unroll(dict.fromkeys(STEPPED, (0, 1)))
    check_resume(lambda: base.unroll(dict.fromkeys(STEPPED, (0, 1))).shuffle(3).batch(2).prefetch())
    assert (
        values(pickle.loads(pickle.dumps(ds))) == values(ds.cache()) == values(ds.cache(tmp_path / "c")) == values(ds)
    )
    with pytest.warns(match="filled again"):
        assert values(base.unroll({"time": 1}).cache(tmp_path / "c")) == values(base.unroll({"time": 1}))
    with pytest.raises(StateError, match="windows"):
        iter(base.unroll(dict.fromkeys(STEPPED, (0, 2)))).load_state_dict(iter(ds).state_dict())


def test_a_state_is_refused_if_the_episodes_have_other_lengths():
    first, second = (Dataset.from_sequence(episodes([3, n])).unroll({"time": 0}) for n in (2, 4))
    with pytest.raises(StateError, match="steps"):
        iter(second).load_state_dict(iter(first).state_dict())


def test_workers_are_given_only_positions(tmp_path):
    ds = records(episodes([3, 2, 4]), tmp_path).unroll({"time": [0, 1]})
    assert values(ds.map(dict.copy, 2, processes=True)) == values(ds)


def test_it_follows_a_fixed_shuffle_and_a_split(tmp_path):
    ds = records(episodes([3, 2, 4, 1, 5]), tmp_path)
    for chosen in (ds.shuffle(seed=1).at_epoch(3), ds.split([0.6, 0.4])[0], ds.repeat().take(7), ds.shard(2, 1)):
        unrolled = chosen.unroll({"time": [0, 1]})
        assert values(unrolled) == values(unrolled) == model(list(chosen), {"time": [0, 1]})


def test_it_can_be_explained_profiled_and_shown(tmp_path):
    ds = mixture(tmp_path)
    assert "parse → unroll" in ds.explain() and "Python" not in ds.explain() and "constant time" in ds.explain()
    assert "unroll" in str(plait.profile(ds, 3))
    plait.show(ds, tmp_path / "batch.png")
    assert (tmp_path / "batch.png").stat().st_size


def test_an_episode_that_fails_later_fails_only_its_own_steps():
    rows, broken = episodes([2, 3, 2]), []
    ds = Dataset.range(3).map(lambda at: 1 / 0 if at in broken else rows[at]).unroll({"time": 0})
    assert len(ds) == 7
    broken.append(1)
    assert [step["id"] for step in ds.ignore_errors()] == [0, 0, 2, 2]
    broken.clear()
    rows[2] = episodes([1])[0]
    with pytest.raises(ParseError, match="'time' has 1 steps, but its episode was counted to have 2"):
        ds[5]


# Mistakes


@pytest.mark.parametrize("source", ["list", "records"])
def test_leaves_of_unequal_lengths_are_refused_and_never_skipped(source, tmp_path):
    rows = episodes([3, 2, 4])
    rows[2]["time"] = rows[2]["time"][1:]
    ds = SOURCES[source](rows, tmp_path).unroll({"action": 0, "time": 0})
    with pytest.raises(ValueError, match=r"(Episode 2|b, record 0): 'time' has 3 steps, but 'action' has 4"):
        list(ds.ignore_errors())


ONE = Dataset.from_tensors({"x": np.arange(3), "n": 1})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ONE.unroll([0, 1]), "must be a dict"),
        (lambda: ONE.unroll({}), "windows is empty"),
        (lambda: ONE.unroll({"x": []}), "from 1 to"),
        (lambda: ONE.unroll({"x": range(2**40)}), "from 1 to"),
        (lambda: ONE.unroll({"x": [0.5]}), "offset of 'x' must be an integer"),
        (lambda: ONE.unroll({"x": {0, 1}}), "a list or range"),
        (lambda: ONE.unroll({"x": itertools.count()}), "a list or range"),
        (lambda: ONE.unroll({"y": 0}), "key 'y' is not in the elements"),
        (lambda: ONE.unroll({"x": 0, ("x",): 1}), "twice"),
        (lambda: ONE.unroll({"n": 0}), "no axis of steps"),
        (lambda: ONE.unroll({"x": [0]}).unroll({"x": 0}), "have that key already"),
        (lambda: ONE.repeat().unroll({"x": 0}), "finite"),
        (lambda: ONE.filter(bool).unroll({"x": 0}), "filter makes this dataset a stream"),
        (lambda: ONE.shuffle(seed=0).unroll({"x": 0}), "Unroll first, and then shuffle"),
        (lambda: ONE.ignore_errors(replace=True).unroll({"x": 0}), "same episodes in every epoch"),
        (lambda: ONE.shuffle().at_epoch(0).unroll({"x": 0}), "Pass seed= to shuffle"),
        (lambda: Dataset.from_tensors(np.arange(3)).unroll({0: 0}), "not tuples or dicts"),
    ],
)
def test_misuse_is_refused_when_the_pipeline_is_built(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_spec_needs_no_data(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"no records")
    ds = (
        TFRecordDataset(path).parse({**SPEC, "raw": RawFeature((None, 4), np.uint8)}).unroll({"raw": [0, 1], "time": 0})
    )
    assert ds.element_spec["raw"] == TensorSpec((2, 4), np.uint8) and ds.element_spec["time"] == TensorSpec(
        (), np.int64
    )
    assert ds.element_spec["in_episode"] == {"raw": TensorSpec((2,), bool)}
