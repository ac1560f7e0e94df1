"""The lengths of leaves: from the stages that know them, and otherwise by reading."""

import numpy as np
import pytest
from support import write_records

from plait import Dataset, ParquetDataset, ParseError, Ragged, TFRecordDataset, TokenDataset
from plait._ops import lengths
from plait.io import VarLenFeature

pa = pytest.importorskip("pyarrow")
SIZES = [3, 1, 7, 2, 2, 5, 1, 4]
DOCS = [np.append(np.arange(1, size), 0) for size in SIZES]
NARROW = {name: range(8) for name in "abcd"}
TABLE = {**NARROW, "text": list("abcdefgh"), "s": [{"n": [1], "ids": doc.tolist()} for doc in DOCS]}


def _tokens(folder):
    np.save(folder / "ids.npy", np.concatenate(DOCS))
    return TokenDataset(folder / "ids.npy", eos=0)


def _parquet(folder):
    pytest.importorskip("pyarrow.parquet").write_table(pa.table(TABLE), folder / "t.parquet", row_group_size=3)
    return ParquetDataset(folder / "t.parquet")


def _examples(folder, docs=DOCS):
    path = write_records(folder / "e.tfrecord", [{"ids": doc} for doc in docs])
    return TFRecordDataset(path).parse({"ids": VarLenFeature(np.int64)})


SOURCES = {
    "list": (lambda _: Dataset.from_sequence([{"ids": doc} for doc in DOCS]), ("ids",)),
    "ragged": (lambda _: Dataset.from_tensor_slices(Ragged(np.concatenate(DOCS), np.cumsum([0, *SIZES]))), ()),
    "tokens": (_tokens, ()),
    "zip": (lambda folder: Dataset.zip({"n": Dataset.range(8), "ids": _tokens(folder)}), ("ids",)),
    "arrow": (lambda _: Dataset.from_arrow(pa.table(TABLE)), ("s", "ids")),
    "parquet": (_parquet, ("s", "ids")),
}


@pytest.mark.parametrize(("make", "path"), SOURCES.values(), ids=SOURCES)
def test_a_source_that_knows_its_lengths_is_not_read(make, path, tmp_path, monkeypatch):
    monkeypatch.delattr(lengths, "_read")
    ds = make(tmp_path)
    ds = ds.select([7, 0, 2]).concatenate(ds.skip(1))
    assert lengths.all_lengths(ds._node, [path]).tolist() == [[4, 3, 7, *SIZES[1:]]]


def test_lengths_that_are_read_from_files_are_kept_until_those_change(tmp_path, monkeypatch):
    assert lengths.all_lengths(_examples(tmp_path)._node, [("ids",)]).tolist() == [SIZES]
    again = TFRecordDataset(tmp_path / "e.tfrecord").parse({"ids": VarLenFeature(np.int64)})
    assert lengths.all_lengths(again.skip(2)._node, [("ids",)]).tolist() == [SIZES[2:]]
    with monkeypatch.context() as patch:
        patch.delattr(lengths, "_read")
        assert lengths.all_lengths(again._node, [("ids",)]).tolist() == [SIZES]
    assert lengths.all_lengths(_examples(tmp_path, DOCS[::-1])._node, [("ids",)]).tolist() == [SIZES[::-1]]


def test_an_element_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ParseError, match="record 2"):
        lengths.all_lengths(_examples(tmp_path, [[1], [2], [0.5]])._node, [("ids",)])
