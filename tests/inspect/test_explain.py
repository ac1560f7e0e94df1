import re

import numpy as np
import pytest
from media_samples import encode, photo
from support import stream, write_records

import plait
from plait import Dataset, TextLineDataset, TFRecordDataset
from plait.io import FixedLenFeature

pytestmark = pytest.mark.filterwarnings("ignore:After a stream")

ROWS = list(range(40))
# Each keeps numbers, so that any can follow any source.
OPERATORS = {
    "at_epoch": lambda ds: ds.at_epoch(2),
    "batch": lambda ds: ds.batch(2),
    "bucket": lambda ds: ds.bucket_by_sequence_length(lambda x: x % 3, [1], [2, 2]),
    "concatenate": lambda ds: ds.concatenate(ds),
    "distribute": lambda ds: ds.batch(4).distribute(2, 1),
    "enumerate": lambda ds: ds.enumerate(),
    "filter": lambda ds: ds.filter(lambda x: x % 2 == 0),
    "flat_map": lambda ds: ds.flat_map(lambda x: Dataset.range(2)),
    "group_by_window": lambda ds: ds.group_by_window(lambda x: x % 2, lambda _, window: window.batch(2), 2),
    "ignore_errors": lambda ds: ds.ignore_errors(),
    "interleave": lambda ds: ds.interleave(lambda x: Dataset.range(2), 2),
    "map": lambda ds: ds.map(lambda x: x + 1, 2),
    "mix": lambda ds: Dataset.mix({"a": ds, "b": ds}),
    "prefetch": lambda ds: ds.prefetch(),
    "product": lambda ds: Dataset.product(ds, Dataset.range(2)),
    "rebatch": lambda ds: ds.batch(4).rebatch(3),
    "repeat": lambda ds: ds.repeat(2),
    "sample_from_datasets": lambda ds: Dataset.sample_from_datasets([ds, ds], seed=0),
    "scan": lambda ds: ds.scan(0, lambda total, x: (total + x, total)),
    "shard": lambda ds: ds.shard(2, 0),
    "shuffle": lambda ds: ds.shuffle(4, seed=0),
    "take_while": lambda ds: ds.skip(1).take(30).take_while(lambda x: x < 30),
    "unbatch": lambda ds: ds.batch(2).unbatch(),
    "unique": lambda ds: ds.unique(),
    "window": lambda ds: ds.window(2),
    "zip": lambda ds: Dataset.zip(ds, ds),
}


def cells(ds):
    return [re.split(r"  +", line.lstrip("│├└─ ")) for line in ds.explain().split("\n\n")[0].splitlines()[1:]]


def test_each_stage_has_its_length_code_access_resume_and_element(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"x": [n, n]} for n in range(10)])
    pairs = Dataset.zip({"left": TFRecordDataset(path).parse().shuffle(seed=3), "right": stream([1.5]).repeat()})
    assert cells(pairs.batch(4)) == [
        ["batch(4)", "3", "native", "stream", "replay", "{left: {x: int64[?, 2]}, right: float32[?]}"],
        ["zip", "10", "native", "stream", "replay", "{left: {x: int64[2]}, right: float32}"],
        ["left: shuffle(seed=3)", "10", "native", "indexed", "constant", "{x: int64[2]}"],
        ["parse", "10", "native", "indexed", "constant", "{x: int64[2]}"],
        ["TFRecordDataset(a.tfrecord)", "10", "native", "indexed", "constant", "bytes"],
        ["right: repeat", "endless", "native", "stream", "replay", "float32"],
        ["from_generator(<lambda>)", "unknown", "Python", "stream", "replay", "float32"],
    ]


@pytest.mark.parametrize("source", ["indexed", "filtered"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_what_it_says_of_resuming_is_what_happens(operator, source):
    seen = []

    def make():
        ds = Dataset.range(2000).map(lambda x: seen.append(x) or x)
        ds = ds.filter(lambda x: True) if source == "filtered" else ds
        return OPERATORS[operator](ds)

    with iter(make()) as first:
        for _ in range(28):
            next(first)
        state = first.state_dict()
    with iter(make()) as second:
        second.load_state_dict(state)
        seen.clear()
        next(second)
    from_the_start = {0, 1, 2} <= set(seen)
    assert cells(make())[0][4] == ("replay" if from_the_start else "constant")


@pytest.mark.parametrize("operator", [*OPERATORS, "cache"])
def test_reprs_read_no_data_and_run_no_user_code(operator, tmp_path, cache_dir):
    calls = []
    path = write_records(tmp_path / "a.tfrecord", [{"x": n} for n in ROWS])
    sources = [
        TFRecordDataset(path).parse({"x": FixedLenFeature((), np.int64)}).map(lambda row: calls.append(1) or row["x"]),
        Dataset.from_generator(lambda: calls.append(1) or iter(ROWS)),
    ]
    for source in sources:
        ds = OPERATORS.get(operator, Dataset.cache)(source)
        calls.clear()
        before = list(cache_dir.iterdir())
        assert repr(ds).startswith("<Dataset ") and "<table>" in ds._repr_html_()
        assert not calls and list(cache_dir.iterdir()) == before


def test_the_repr_gives_what_is_free_or_already_known(tmp_path):
    assert repr(Dataset.range(5).batch(2)) == "<Dataset range → batch: length 3, element int64[?]>"
    ds = TFRecordDataset(write_records(tmp_path / "a", [b"x"] * 3))
    assert "length" not in repr(ds)
    assert len(ds) == 3 and "length 3" in repr(ds)


def test_explain_moves_no_epoch_and_fills_no_cache():
    made = []
    ds = Dataset.from_generator(lambda: (made.append(n) or n for n in range(1000))).cache().shuffle(seed=0)
    assert cells(ds)[0][1] == "?" and "cache runs again" in ds.explain()
    assert len(made) < 100 and iter(ds).epoch == 0


def test_a_stage_that_fails_is_reported_once():
    text = Dataset.range(3).map(lambda x: 1 // 0).batch(2).explain()
    assert text.count("ZeroDivisionError") == 1 and "The spec of map(<lambda>)" in text


def test_text_files_replay_only_the_current_file(tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    assert "current file" in TextLineDataset(tmp_path / "a.txt").explain()


def test_keys_stay_text_and_user_objects_are_left_alone():
    class Nosy:
        def __call__(self, row):
            return row

        def __repr__(self):
            raise AssertionError

    ds = Dataset.from_tensor_slices({"<script>\x1b[2J": [1]})
    assert "<script>" not in ds._repr_html_() and "&lt;script&gt;" in ds._repr_html_()
    assert "\x1b" not in repr(ds) + ds.explain()
    assert "map(Nosy)" in ds.map(Nosy())._repr_html_()


def test_shared_and_very_long_pipelines_stay_small():
    ds = Dataset.range(3)
    for _ in range(12):
        ds = Dataset.zip(ds, ds)
    assert len(ds._repr_html_()) < 40_000 and len(repr(ds)) < 1000
    long = Dataset.range(3)
    for _ in range(3000):
        long = long.take(3)
    assert repr(long).startswith("<Dataset … → take")


def test_it_says_that_ignore_errors_replays_a_stream_that_broke():
    assert Dataset.range(3).ignore_errors().explain().endswith("Resumes in constant time.")
    assert Dataset.range(3).flat_map(Dataset.range).ignore_errors().explain().endswith("it resumes by replay.")


def test_a_label_names_the_lead_as_its_argument_does():
    parts = {"few": Dataset.range(2), "many": Dataset.range(5)}
    assert "zip(lead=few)" in str(Dataset.zip(parts, lead="few").explain())


def test_labels_use_the_names_of_arguments():
    pairs = Dataset.product(Dataset.range(2), Dataset.range(3), order="balanced").batch(2).distribute(2, 1)
    assert "distribute(num_replicas=2, rank=1)" in (text := str(pairs.explain())) and "product(order=balanced)" in text


def test_it_names_the_stages_of_each_job_and_the_jpeg_decoder(tmp_path, jobs, monkeypatch):
    (tmp_path / "a.jpg").write_bytes(encode(photo(9, 9), "JPEG"))
    pictures = plait.FolderDataset(tmp_path, ["data"]).shuffle().decode({"data": plait.io.ImageFeature()})
    crop = plait.image.RandomCrop(4)
    for ds, wanted in [
        (pictures.repeat(2).augment(crop).batch(2), ["FolderDataset → decode → augment → batch"]),
        (pictures.map(lambda one: one).augment(crop).batch(2), ["FolderDataset → decode", "augment → batch"]),
        (
            Dataset.zip(pictures, pictures.augment(crop)).batch(1),
            ["(FolderDataset → decode, FolderDataset → decode → augment) → batch"],
        ),
    ]:
        assert re.findall(r"One native job: (.*)\.", ds.explain()) == wanted
        jobs.clear()
        list(ds)
        assert {("decode_jpeg" in job.kernels, "augment_picture" in job.kernels) for job in jobs} == {
            ("decode" in job, "augment" in job) for job in wanted
        }
    assert "One native job" not in plait.FolderDataset(tmp_path).batch(2).explain()
    assert "JPEGs are decoded natively, by Pillow's libjpeg-turbo" in pictures.explain()
    monkeypatch.setattr("plait._media.pictures.is_native", lambda: False)
    assert "JPEGs are decoded by Pillow on Python's threads" in pictures.explain()
