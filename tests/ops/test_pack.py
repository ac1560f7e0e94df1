"""`pack`, against the plain Python of docs/reference/formulas.md."""

import errno
import itertools
import json
import pickle
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from draws import FORMULAS
from support import plain, stream, values, write_records

import plait
from plait import Dataset, ParseError, Ragged, StateError, TensorSpec, TFRecordDataset, TokenDataset, _native
from plait._core.faults import outside
from plait.io import FixedLenFeature, VarLenFeature
from plait.testing import check_resume

GOLDEN = json.loads((Path(__file__).parents[1] / "golden/pack.json").read_text("utf-8"))
both_ways = pytest.mark.parametrize("split", [False, True])
both_forms = pytest.mark.parametrize("source", [Dataset.from_sequence, stream], ids=["indexed", "streamed"])


def model(documents, length, split=False, buffer_size=1000, overlong="raise", key="tokens"):
    documents, rows = [plain(doc) for doc in documents], []
    fitting = [[] if overlong == "drop" and len(doc) > length else doc[:length] for doc in documents]
    for segments in (
        FORMULAS["pack_split"](documents, length) if split else FORMULAS["pack_whole"](fitting, length, buffer_size)
    ):
        cells = [(token, number, at) for number, doc in enumerate(segments, 1) for at, token in enumerate(doc)]
        columns = zip(*cells, *[(0, 0, 0)] * (length - len(cells)), strict=True)
        rows.append(dict(zip([key, "segment_ids", "position_ids"], map(list, columns), strict=True)))
    return rows


def numbered(lengths, dtype=np.int32):
    """Documents in which no token comes twice, and none is 0."""
    return np.split(np.arange(1, sum(lengths) + 1, dtype=dtype), np.cumsum(lengths)[:-1]) if lengths else []


DOCS = numbered([3, 8, 1, 0, 5, 2, 7, 4, 4, 6, 1, 2, 0, 0, 8, 3, 5, 1, 1, 6])


@pytest.mark.filterwarnings("ignore:pack (cut|left out)")
@pytest.mark.parametrize("seed", range(6))
def test_both_forms_give_the_models_rows(seed):
    rng = random.Random(seed)
    for _ in range(40):
        length, split = rng.choice([1, 2, 5, 16, 255, 256, 300]), rng.random() < 0.4
        overlong = "raise" if split else rng.choice(["raise", "truncate", "drop"])
        most = rng.choice([1, length // 3, length]) * (1 if overlong == "raise" and not split else 3)
        docs = numbered([rng.randint(0, most) for _ in range(rng.randrange(50))])
        options = {"split": split, "overlong": overlong, "buffer_size": rng.choice([1, 2, 7, 1000])}
        indexed, wanted = Dataset.from_sequence(docs).pack(length, **options), model(docs, length, **options)
        assert values(indexed) == values(stream(docs).pack(length, **options)) == wanted
        order = rng.choices(range(len(wanted)), k=len(wanted))
        assert values(indexed.select(order).batch(3).unbatch()) == [wanted[at] for at in order]
        if overlong == "raise":
            tokens = [token for row in wanted for token in row["tokens"] if token]
            assert sorted(tokens) == list(range(1, sum(map(len, docs)) + 1))


def test_the_portable_twin_writes_the_same_rows():
    docs = numbered([1500, 90, 700, 33, 2048])
    _native.set_accelerated(False)
    try:
        assert values(Dataset.from_sequence(docs).pack(2048)) == model(docs, 2048)
    finally:
        _native.set_accelerated(True)


@both_forms
@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: str(case["options"]))
def test_the_order_is_frozen(source, case):
    docs = [np.full(length, number + 1) for number, length in enumerate(GOLDEN["lengths"])]
    rows = source(docs).pack(**case["options"])
    assert [row["tokens"][(row["position_ids"] == 0) & (row["tokens"] > 0)].tolist() for row in rows] == case["rows"]


@pytest.mark.parametrize("case", GOLDEN["states"], ids=lambda case: str(case["options"]))
def test_a_stored_state_resumes(case):
    docs = [np.full(length, number + 1) for number, length in enumerate(GOLDEN["lengths"])]
    with iter(stream(docs).pack(**case["options"])) as rows:
        rows.load_state_dict(case["state"])
        assert values(rows) == model(docs, **case["options"])[case["step"] :]


@both_forms
def test_a_negative_pad_keeps_a_documents_start_from_being_a_target(source):
    chats = [{"id": 7, "ids": np.int32(ids), "labels": ids} for ids in ([1, 2, 3], [4, 5])]
    (row,) = source(chats).pack(6, pad={"labels": -100})
    assert plain(row) == {
        "ids": [1, 2, 3, 4, 5, 0],
        "labels": [-100, 2, 3, -100, 5, -100],
        "segment_ids": [1, 1, 1, 2, 2, 0],
        "position_ids": [0, 1, 2, 0, 1, 0],
    }
    assert [leaf.dtype for leaf in row.values()] == [np.int32, np.int64, np.int32, np.int32]


def test_one_negative_pad_for_every_key_warns():
    with pytest.warns(UserWarning, match="first value of each segment"):
        assert Dataset.from_sequence(numbered([2])).pack(3, pad=-1)[0]["tokens"].tolist() == [-1, 2, -1]


@both_forms
def test_a_split_keeps_every_token(source):
    rows = source(numbered([5, 2, 3, 1])).pack(4, split=True, pad=99).batch(3)
    assert plain(rows.get_single_element()) == {
        "tokens": [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 99]],
        "segment_ids": [[1, 1, 1, 1], [1, 2, 2, 3], [1, 1, 2, 0]],
        "position_ids": [[0, 1, 2, 3], [0, 0, 1, 0], [0, 1, 0, 0]],
    }


def test_documents_of_usual_lengths_leave_little_padding():
    lengths = np.clip(np.random.default_rng(0).lognormal(5.69, 0.8, 20_000), 8, 2048).astype(int)
    ids = np.ones(2048, np.uint8)
    assert lengths.sum() / 2048 / len(Dataset.from_sequence([ids[:n] for n in lengths]).pack(2048)) > 0.995


@both_forms
def test_nested_leaves_keep_their_other_axes_and_dtypes(source):
    def clip(n):
        return {"sound": {"mel": np.full((2, n), n, np.float16).T, "on": np.ones(n, bool)}, "text": np.arange(9)}

    ds = source([clip(0), clip(1), clip(2)]).pack(4, keys="sound", pad={("sound", "mel"): 0.5})
    assert ds.element_spec["sound"] == {"mel": TensorSpec((4, 2), np.float16), "on": TensorSpec((4,), bool)}
    assert plain(ds.get_single_element()["sound"]) == {
        "mel": [[2, 2], [2, 2], [1, 1], [0.5, 0.5]],
        "on": [True, True, True, False],
    }


def test_lists_take_their_dtype_from_the_first_that_is_not_empty():
    docs = [[]] * 9 + [[2**40], [], [3, 4]]
    for ds in (Dataset.from_sequence(docs).pack(3), stream(docs).pack(3, buffer_size=4, split=True)):
        assert sorted(ds.get_single_element()["tokens"].tolist()) == [3, 4, 2**40]


@both_forms
@both_ways
@pytest.mark.parametrize("docs", [[], [[], []]])
def test_no_documents_give_no_rows(source, split, docs):
    assert values(source(docs).pack(4, split=split).batch(2)) == []


def _tokens(folder, docs):
    np.save(folder / "ids.npy", np.concatenate(docs).astype(np.uint16))
    return TokenDataset(folder / "ids.npy", eos=999), "tokens"


def _table(docs):
    columns = {"id": range(len(docs)), "ids": [doc.tolist() for doc in docs], "text": ["a"] * len(docs)}
    return pytest.importorskip("pyarrow").table(columns)


def _parquet(folder, docs):
    pytest.importorskip("pyarrow.parquet").write_table(_table(docs), folder / "a.parquet", row_group_size=6)
    return plait.ParquetDataset(folder / "a.parquet"), "ids"


def _json_lines(folder, docs):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in _table(docs).to_pylist()))
    return plait.JSONLinesDataset(folder / "a.jsonl"), "ids"


def _examples(folder, docs):
    path = write_records(folder / "a.tfrecord", [{"ids": doc, "box": [1, 2]} for doc in docs])
    spec = {"box": FixedLenFeature((2,), np.int64), "ids": VarLenFeature(np.int64)}
    return TFRecordDataset(path).parse(spec), "ids"


def _ragged(_, docs):
    return Dataset.from_tensor_slices(Ragged(np.concatenate(docs), np.cumsum([0, *map(len, docs)]))), "tokens"


SOURCES = {
    "tokens": _tokens,
    "arrow": lambda _, docs: (Dataset.from_arrow(_table(docs)), "ids"),
    "parquet": _parquet,
    "json lines": _json_lines,
    "examples": _examples,
    "ragged": _ragged,
    "cache": lambda _, docs: (Dataset.from_sequence(docs).map(np.copy).cache(), "tokens"),
}


@both_ways
@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_it_is_indexed_over_each_source(make, split, tmp_path):
    docs = [np.append(doc, 999) for doc in DOCS]
    source, key = make(tmp_path, docs)
    ds, wanted = source.pack(9, split=split, buffer_size=7), model(docs, 9, split, 7, key=key)
    assert values(ds) == wanted and len(ds) == len(wanted)
    order = values(Dataset.range(len(ds)).shuffle(seed=1))
    assert values(ds.shuffle(seed=1).batch(4).prefetch().unbatch()) == [wanted[at] for at in order]
    assert values(pickle.loads(pickle.dumps(ds))) == wanted
    check_resume(lambda: ds.batch(4))
    shuffled = source.shuffle(seed=0)
    found = values(shuffled.pack(9, split=split, buffer_size=7).at_epoch(2))
    assert found == model([doc if key == "tokens" else doc[key] for doc in shuffled.at_epoch(2)], 9, split, 7, key=key)


def test_reading_files_in_order_needs_no_index_or_copy(tmp_path, cache_dir):
    for make in (_parquet, _examples):
        assert len(values(make(tmp_path, DOCS)[0].pack(8).batch(2).prefetch())) > 1
    assert list(cache_dir.iterdir()) == []


def test_a_rank_reads_only_its_own_documents(tmp_path, jobs):
    ds = _tokens(tmp_path, [np.append(doc, 999) for doc in DOCS])[0].pack(9).shuffle(seed=0).batch(4)
    whole = values(ds.at_epoch(0))
    jobs.clear()
    own = values(ds.at_epoch(0).distribute(2, 0))
    assert [batch["tokens"] for batch in own] == [batch["tokens"][: -(-len(batch["tokens"]) // 2)] for batch in whole]
    assert sum(job.rows("read") for job in jobs) == sum(max(row) for batch in own for row in batch["segment_ids"])


@pytest.mark.parametrize(
    "before",
    [
        lambda ds: ds.map(np.copy),
        lambda ds: ds.shuffle(seed=0),
        lambda ds: ds.shuffle(reshuffle_each_iteration=False),
        lambda ds: ds.repeat(),
        lambda ds: ds.filter(len),
    ],
)
@both_ways
def test_a_stream_resumes_at_every_step(before, split):
    def make():
        return before(Dataset.from_sequence(DOCS)).pack(3 if split else 8, split=split, buffer_size=5)

    with pytest.raises(TypeError):
        len(make())
    check_resume(make, 26)
    check_resume(lambda: make().batch(4).prefetch(), 7)


@both_ways
def test_a_resume_reads_one_run_again_however_late(split):
    calls = []
    docs = Dataset.from_sequence(DOCS).repeat().filter(lambda doc: True).map(lambda doc: calls.append(1) or doc)
    ds = docs.pack(8, split=split, buffer_size=50)
    with iter(ds.skip(0)) as rows:
        for step in (1, 333, 501, 7):
            *_, wanted = itertools.islice(rows, step)
            state, wanted = rows.state_dict(), next(rows)
            calls.clear()
            with iter(ds.skip(0)) as resumed:
                resumed.load_state_dict(state)
                assert plain(next(resumed)) == plain(wanted) and len(calls) <= 100 + 8


def test_a_state_of_other_settings_or_documents_is_refused():
    rows = iter(stream(DOCS).pack(5, split=True, buffer_size=1))
    next(rows), next(rows), next(rows)
    with pytest.raises(StateError, match="length"):
        iter(stream(DOCS).pack(6, split=True, buffer_size=1)).load_state_dict(rows.state_dict())
    other = iter(stream([[1]] * 20).pack(5, split=True, buffer_size=1))
    other.load_state_dict(rows.state_dict())
    with pytest.raises(StateError, match="other data"):
        next(other)


def test_packed_datasets_mix_cache_and_explain_themselves(tmp_path):
    first, second = Dataset.from_sequence(DOCS).pack(8), stream(DOCS).pack(8, split=True)
    rows = values(Dataset.mix([first, second, first.skip(1)]).batch(4).take(3).unbatch())
    assert (
        rows[::3] == model(DOCS, 8)[:4] and rows[1::3] == model(DOCS, 8, True)[:4] and rows[2::3] == model(DOCS, 8)[1:5]
    )
    assert values(second.cache()) == values(second.cache(tmp_path / "rows")) == model(DOCS, 8, True)
    assert sorted(map(str, values(second.shuffle(3, seed=0)))) == sorted(map(str, model(DOCS, 8, True)))
    assert values(first.map(dict, 2, processes=True)) == model(DOCS, 8)
    assert "pack(length=8)" in first.explain() and "pack" in str(plait.profile(first.batch(2), 2))


@both_forms
def test_a_document_that_is_too_long(source):
    docs = numbered([2, 5, 4, 7])
    with pytest.raises(ValueError, match=r"5 values.*room for 4.*truncate") as caught:
        list(source(docs).pack(4))
    assert "element 1" in caught.value.__notes__[0]
    for overlong, did in (("truncate", "cut"), ("drop", "left out")):
        with pytest.warns(UserWarning, match=f"{did} 2 of 4 documents") as seen:
            assert values(source(docs).pack(4, overlong=overlong)) == model(docs, 4, overlong=overlong)
        assert len(seen) == 1


def test_the_count_of_a_stream_is_given_as_it_grows_and_at_its_end():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert values(stream([[1, 2]] * 25).pack(1, overlong="drop", buffer_size=1)) == []
    assert [str(one.message).split()[3] for one in seen] == ["1", "10", "25"]


@both_forms
@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "equally long"),
        ({"a": [], "b": [1]}, "equally long"),
        ({"a": [1.5], "b": [1]}, "1.5 does not fit in int64"),
        ({"a": [[1]], "b": [1]}, r"has shape \(1, 1\)"),
        ({"a": [1]}, r"no array at element\['b'\]"),
        ({"a": 1, "b": [1]}, r"element\['a'\]"),
    ],
)
def test_a_document_that_is_unlike_the_first_is_an_error(source, odd, message):
    with pytest.raises(ValueError, match=message):
        list(source([{"a": [1], "b": [2]}, odd]).pack(4))


def test_a_list_that_changes_under_an_indexed_pack_is_an_error():
    ds = Dataset.from_sequence(docs := numbered([2, 2])).pack(4)
    assert len(ds) == 1
    docs[1] = np.arange(3)
    with pytest.raises(ValueError, match="3 values, but had 2"):
        ds[0]


@both_ways
def test_in_a_stream_a_bad_document_costs_only_itself(split):
    def make():
        docs = Dataset.from_sequence(DOCS).map(lambda doc: doc if len(doc) != 3 else 1 / 0)
        return docs.pack(8, split=split, buffer_size=4).ignore_errors()

    assert values(make()) == model([doc if len(doc) != 3 else [] for doc in DOCS], 8, split, 4)
    check_resume(make)


def test_a_bad_record_keeps_an_indexed_pack_from_being_read(tmp_path):
    docs = _examples(tmp_path, [[1], [0.5], [2]])[0]
    for use in (len, lambda ds: list(ds.ignore_errors())):
        with pytest.raises(ParseError, match="record 1") as caught:
            use(docs.pack(4))
        assert "ignore_errors() before" in caught.value.__notes__[-1]
    assert values(docs.ignore_errors().pack(4)) == model([[1], [2]], 4, key="ids")


@both_ways
def test_an_outage_changes_no_row(split):
    outages = [outside(OSError(errno.EIO, "down"))]

    def fetch(doc):
        if len(doc) == 7 and outages:
            raise outages.pop()
        return doc

    rows, found = iter(Dataset.from_sequence(DOCS).map(fetch).pack(8, split=split, buffer_size=5).ignore_errors()), []
    with pytest.raises(OSError, match="down"):
        found += map(plain, rows)
    assert found + values(rows) == model(DOCS, 8, split, 5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"length": 0}, ValueError, "at least 1"),
        ({"buffer_size": 0}, ValueError, "at least 1"),
        ({"split": "yes"}, TypeError, "True or False"),
        ({"overlong": "cut"}, ValueError, "truncate"),
        ({"overlong": "drop", "split": True}, ValueError, "Omit overlong"),
        ({"keys": "nothing"}, ValueError, "not in the elements"),
        ({"keys": []}, ValueError, "at least one"),
        ({"keys": "n"}, TypeError, "arrays of numbers"),
        ({"keys": "words"}, TypeError, "arrays of numbers"),
        ({"keys": "position_ids"}, ValueError, "its own position_ids"),
        ({"pad": {"label": 1}}, ValueError, "pad has the key 'label'"),
        ({"pad": {"ids": -100}}, ValueError, "-100 does not fit in uint8"),
        ({"pad": "x"}, TypeError, "must be a number"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, error, message):
    ids = np.ones((2, 3), np.uint8)
    ds = Dataset.from_tensor_slices({"ids": ids, "position_ids": ids, "n": [1, 2], "words": [["a"], ["b"]]})
    with pytest.raises(error, match=message):
        ds.pack(**{"length": 4, "keys": "ids", **options})


def test_elements_with_no_axis_are_refused():
    with pytest.raises(TypeError, match="documents that are arrays"):
        Dataset.range(3).pack(4)
    with pytest.raises(TypeError, match="documents that are arrays"):
        list(stream(["text"]).pack(4).ignore_errors())
