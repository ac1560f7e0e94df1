"""`ParquetDataset` and `from_arrow`, against PyArrow."""

import datetime
import pickle
import random
import shutil
from decimal import Decimal

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import plain, values

from plait import DataLossError, Dataset, ParquetDataset, ParseError, Ragged
from plait.testing import check_resume


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.fixture(params=["parquet", "arrow"])
def source(request, tmp_path):
    """Makes a dataset of these columns."""
    if request.param == "arrow":
        return lambda table, *more, **named: Dataset.from_arrow(pa.table(table), *more, **named)
    return lambda table, *more, **named: ParquetDataset(
        write(tmp_path / "0.parquet", table, row_group_size=3), *more, **named
    )


def expected(value, kind, fill):
    """What plait should make of one of PyArrow's values, where a null integer is `fill`."""
    if pa.types.is_struct(kind):
        return {field.name: expected(value and value[field.name], field.type, fill) for field in kind}
    if pa.types.is_list(kind):
        return [expected(item, kind.value_type, fill) for item in value or []]
    if value is None:
        return fill if pa.types.is_integer(kind) else float("nan") if pa.types.is_floating(kind) else None
    return value.value if isinstance(value, pandas.Timestamp) else value


def assert_reads(make, table, fill=None):
    """In order, by position and in a shuffled batch. Text is compared, so that NaN equals NaN."""
    wanted = [expected(row, pa.struct(table.schema), fill) for row in table.to_pylist()]
    assert repr(values(make())) == repr(wanted)
    ds, some = make(), range(len(table))[:: -1 - len(table) // 50]
    assert repr(values(ds[at] for at in some)) == repr([wanted[at] for at in some])
    order = values(Dataset.range(len(table)).shuffle(seed=0))
    assert repr(values(make().shuffle(seed=0).ragged_batch(4).unbatch())) == repr([wanted[at] for at in order])


@pytest.mark.parametrize(
    ("name", "filled"),
    [
        ("alltypes_dictionary", ""),
        ("alltypes_plain", ""),
        ("datapage_v1-uncompressed-checksum", ""),
        ("datapage_v2.snappy", ""),
        ("float16_nonzeros_and_nans", ""),
        ("int32_with_null_pages", "int32_field"),
        ("int64_decimal", ""),
        ("list_columns", "int64_list"),
        ("nested_lists.snappy", ""),
        ("null_list", ""),
        ("nulls.snappy", "b_struct"),
    ],
)
def test_real_files(real, name, filled):
    path = real / f"formats/parquet/{name}.parquet"
    assert_reads(lambda: ParquetDataset(path, fill={filled: -7} if filled else None), pq.read_table(path), -7)


def test_a_map_is_refused_by_name_and_can_be_left_out(real):
    path = real / "formats/parquet/nested_maps.snappy.parquet"
    with pytest.raises(ValueError, match=r"column 'a'.*columns="):
        list(ParquetDataset(path))
    assert_reads(lambda: ParquetDataset(path, ["b", "c"]), pq.read_table(path, columns=["b", "c"]))


def random_column(rng, depth=0):
    """A type, and a function that draws values of it."""
    leaves = [
        (pa.int64(), lambda: rng.randrange(-(2**63), 2**63)),
        (pa.int8(), lambda: rng.randrange(-128, 128)),
        (pa.float64(), rng.random),
        (pa.string(), lambda: "é" * rng.randrange(3)),
        (pa.binary(), lambda: rng.randbytes(rng.randrange(3)) + b"\0"),
    ]
    shape = rng.choice("llsv" if depth < 3 else "v")
    if shape == "l":
        item, draw_item = random_column(rng, depth + 1)
        kind, draw = pa.list_(item), lambda: [draw_item() for _ in range(rng.randrange(3))]
    elif shape == "s":
        fields = {name: random_column(rng, depth + 1) for name in "ab"}
        kind = pa.struct({name: own for name, (own, _) in fields.items()})
        draw = lambda: {name: own() for name, (_, own) in fields.items()}  # noqa: E731
    else:
        kind, draw = rng.choice(leaves)
    return kind, lambda: None if rng.random() < 0.15 else draw()


def _lists_of_structs_as_columns(value, kind):
    """plait gives a list of structs as a dict of lists."""
    if pa.types.is_struct(kind):
        return {field.name: _lists_of_structs_as_columns(value[field.name], field.type) for field in kind}
    if not pa.types.is_list(kind):
        return value

    def turned(items, inner):
        while pa.types.is_list(inner):
            inner = inner.value_type
        if not pa.types.is_struct(inner):
            return items
        return {field.name: turned([item[field.name] for item in items], field.type) for field in inner}

    return turned([_lists_of_structs_as_columns(item, kind.value_type) for item in value], kind.value_type)


@pytest.mark.parametrize("seed", range(40))
def test_random_nested_columns(source, seed):
    kind, draw = random_column(random.Random(seed))
    column = pa.array([draw() for _ in range(14)], kind)[3:]
    integers = [path for path, leaf in leaves_of(kind, ("x",)) if pa.types.is_integer(leaf)]
    ds = source({"x": column}, fill=dict.fromkeys(integers, -7))
    wanted = [{"x": _lists_of_structs_as_columns(expected(one, kind, -7), kind)} for one in column.to_pylist()]
    assert repr(values(ds)) == repr(wanted)
    assert repr(values(ds.select(range(10, -1, -1)).ragged_batch(4).unbatch())) == repr(wanted[::-1])


def leaves_of(kind, path):
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in leaves_of(field.type, (*path, field.name))]
    return leaves_of(kind.value_type, path) if pa.types.is_list(kind) else [(path, kind)]


def test_each_type(source):
    table = {
        "flag": [True],
        "large": pa.array([2**64 - 1], pa.uint64()),
        "word": pa.array(["a"]).dictionary_encode(),
        "square": pa.array([[[1, 2], [3, 4]]], pa.list_(pa.list_(pa.int16(), 2), 2)),
        "when": pa.array([1], pa.timestamp("ms", "UTC")),
        "day": [datetime.date(2020, 2, 29)],
        "price": [Decimal("12345678901234567890.01")],
        "nested": [[[1], [2, 3]]],
    }
    row = source(table)[0]
    assert (row["flag"], row["large"], row["word"], row["price"]) == (True, 2**64 - 1, "a", table["price"][0])
    assert (row["square"].dtype, row["square"].tolist()) == (np.int16, [[1, 2], [3, 4]])
    assert (row["when"], row["day"]) == (np.datetime64(1, "ms"), np.datetime64("2020-02-29"))
    assert isinstance(row["nested"], Ragged)


def test_a_null_integer_is_filled_or_an_error(source):
    table = {"n": [2**53 + 1, None], "other": [1, 2]}
    assert [(batch["n"].dtype, *batch["n"]) for batch in source(table, fill={"n": -1}).batch(1)] == [
        (np.int64, 2**53 + 1),
        (np.int64, -1),
    ]
    with pytest.raises(ParseError, match=r"row 1.*fill=\{'n'"):
        list(source(table))
    assert values(source(table).ignore_errors()) == [{"n": 2**53 + 1, "other": 1}]
    assert values(source(table, ["other"])) == [{"other": 1}, {"other": 2}]


@pytest.mark.parametrize("fill", [7, np.int64(7), np.float32(0.5), np.True_, "?"])
def test_a_column_with_no_values_has_the_type_of_its_fill(source, fill):
    (row,) = source({"x": [None]}, fill={"x": fill})
    assert (row["x"], np.array(row["x"]).dtype.kind) == (fill, np.array(fill).dtype.kind)


def test_nulls_in_lists(source):
    table = {"x": [[1], None, [], [1, None]]}
    assert [row["x"] for row in values(source(table, fill={"x": -1}))] == [[1], [], [], [1, -1]]
    with pytest.raises(ParseError, match="row 3"):
        list(source(table))


def test_stated_dtypes_are_exact_or_an_error(source):
    assert source({"n": [1, 300]}, {"n": np.float32}).batch(2)[0]["n"].dtype == np.float32
    with pytest.raises(ParseError, match=r"row 1.*300"):
        list(source({"n": [1, 300]}, {"n": np.uint8}))


def test_paths_choose_within_structs(source):
    table = {"s": [{"a": 1, "b": None}, {"a": 2, "b": 1}], "t": [0, 0]}
    assert values(source(table, [("s", "a")])) == [{"s": {"a": 1}}, {"s": {"a": 2}}]
    with pytest.raises(ValueError, match=r"no column.*'u'"):
        list(source(table, ["u"]))


def test_bytes_are_decoded_with_their_row_named(source):
    assert values(source({"b": [b"1", b"2"]}).decode({"b": int}).batch(2)) == [{"b": [1, 2]}]
    with pytest.raises(ParseError, match="row 4"):
        list(source({"b": [b"1"] * 4 + [b"x"]}).decode({"b": int}))


def test_changing_a_batch_does_not_change_the_table(source):
    ds = source({"n": [1, 2], "l": [[1], [2]]})
    for batch in ds.padded_batch(2):
        batch["n"][:] = batch["l"][:] = 0
    assert values(ds) == [{"n": 1, "l": [1]}, {"n": 2, "l": [2]}]


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pa.record_batch])
def test_other_libraries_tables(make):
    columns = {"n": [2**53 + 1, 2], "s": ["a", "long enough to lie outside its view"], "l": [[1.5], []]}
    assert plain(Dataset.from_arrow(make(columns)).ragged_batch(2)[0]) == columns


@pytest.mark.parametrize("step", [1, -1])
def test_a_column_that_one_file_lacks(tmp_path, step):
    paths = [write(tmp_path / "full.pq", {"a": [1], "b": [2]}), write(tmp_path / "short.pq", {"a": [3]})][::step]
    with pytest.raises(ParseError, match=r"short\.pq.*'b'.*full\.pq"):
        list(ParquetDataset(paths))
    assert values(ParquetDataset(paths, fill={"b": 0})) == [{"a": 1, "b": 2}, {"a": 3, "b": 0}][::step]
    assert values(ParquetDataset(paths, ["a"])) == [{"a": 1}, {"a": 3}][::step]


def test_columns_match_by_name_and_have_one_dtype(tmp_path):
    write(tmp_path / "0.parquet", {"a": np.int8([1]), "b": ["x"]})
    write(tmp_path / "1.parquet", {"b": ["y"], "a": [2**40]})
    assert [(row["a"].dtype, row["a"], row["b"]) for row in ParquetDataset(tmp_path)] == [
        (np.int64, 1, "x"),
        (np.int64, 2**40, "y"),
    ]
    write(tmp_path / "2.parquet", {"a": ["text"], "b": ["z"]})
    with pytest.raises(ParseError, match=r"2\.parquet.*'a'"):
        len(ParquetDataset(tmp_path))


def test_integers_are_not_rounded_to_suit_another_files_floats(tmp_path):
    paths = [write(tmp_path / "0.parquet", {"a": [2**53 + 1]}), write(tmp_path / "1.parquet", {"a": [0.5]})]
    with pytest.raises(ParseError, match="9007199254740993"):
        list(ParquetDataset(paths))


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"n": [1, 2], "year": [2020, 2021], "code": ["007", "a/b"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "code"])
    (tmp_path / "_SUCCESS").touch()
    assert values(ParquetDataset(tmp_path)) == table.to_pylist()


@pytest.mark.parametrize("inside", ["", "set", "set/*/*.parquet"])
def test_hive_folders_in_an_archive_give_columns(tmp_path, inside):
    pytest.importorskip("fsspec")
    table = pa.table({"n": [1, 2], "year": [2020, 2021]})
    pq.write_to_dataset(table, tmp_path / "tree/set", partition_cols=["year"])
    (tmp_path / "copy=1").mkdir()
    archive = shutil.make_archive(str(tmp_path / "copy=1/all"), "zip", tmp_path / "tree")
    assert values(ParquetDataset(f"zip://{inside}::{archive}")) == table.to_pylist()


def test_files_with_no_rows(tmp_path):
    empty = write(tmp_path / "0.parquet", {"n": np.zeros(0, int)})
    assert values(ParquetDataset(empty).shuffle()) == values(ParquetDataset(empty)) == []
    write(tmp_path / "1.parquet", {"n": [1]})
    assert values(ParquetDataset(tmp_path).shuffle()) == values(ParquetDataset(tmp_path)) == [{"n": 1}]


def test_every_cut_is_an_error(tmp_path):
    data = (path := write(tmp_path / "0.parquet", {"n": [1, 2]}, store_schema=False)).read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(DataLossError, match=r"0\.parquet"):
            list(ParquetDataset(path))


@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.shuffle(4, blocks=True)])
def test_page_checksums_are_verified(tmp_path, order):
    options = {"write_page_checksum": True, "compression": None, "write_statistics": False, "row_group_size": 2}
    path = write(tmp_path / "0.parquet", {"s": ["a", "b", "needle", "d", "e", "f"]}, **options)
    path.write_bytes(path.read_bytes().replace(b"needle", b"noodle"))
    with pytest.raises(DataLossError, match=r"0\.parquet"):
        list(order(ParquetDataset(path)))


def test_footers_that_are_not_kept_are_read_again(tmp_path, monkeypatch):
    for number in range(4):
        path = write(tmp_path / f"{number}.parquet", {"n": np.arange(7) + 7 * number}, row_group_size=3)
    monkeypatch.setattr("plait._formats.table.parquet._MOST_FOOTER_BYTES", pq.read_metadata(path).serialized_size)
    ds = ParquetDataset(tmp_path)
    assert sorted(row["n"] for row in ds.shuffle(6, 0, blocks=True)) == [row["n"] for row in ds] == list(range(28))
    assert sum(footer is not None for footer in ds._node.survey.details) == 1


def test_only_random_access_makes_a_copy(tmp_path, cache_dir):
    path = write(tmp_path / "0.parquet", {"n": np.arange(5000)}, row_group_size=500)
    for ds in (ParquetDataset(path), ParquetDataset(path).shuffle(1000, 0, blocks=True)):
        for epoch in range(2):
            assert (
                sum(
                    batch["n"].sum() for rank in range(2) for batch in ds.batch(100).distribute(2, rank).at_epoch(epoch)
                )
                == 12497500
            )
    assert not list(cache_dir.rglob("*.inflated"))
    assert len(values(ParquetDataset(path).shuffle().batch(100))) == 50
    assert len(list(cache_dir.rglob("*.inflated"))) == 1


def test_a_copy_serves_only_its_own_file_columns_and_fill(tmp_path):
    def read(*arguments, **named):
        return ParquetDataset(tmp_path / "0.parquet", *arguments, **named).select([2, 0]).batch(2)[0]["n"].tolist()

    write(tmp_path / "0.parquet", {"n": [1, 2, None]})
    assert [read(fill={"n": 7}), read(fill={"n": 8}), read({"n": float})[1:]] == [[7, 1], [8, 1], [1.0]]
    write(tmp_path / "0.parquet", {"n": [4, 5, None, 6]})
    assert read(fill={"n": 7}) == [7, 4]


@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(seed=0)])
def test_resumes_and_pickles(tmp_path, order):
    for number in range(2):
        write(tmp_path / f"{number}.parquet", {"n": np.arange(7) + 7 * number}, row_group_size=3)
    check_resume(lambda: order(ParquetDataset(tmp_path)).batch(2).prefetch())
    wanted = values((ds := order(ParquetDataset(tmp_path))).at_epoch(0))
    assert values(pickle.loads(pickle.dumps(ds)).at_epoch(0)) == wanted


@pytest.mark.heavy
def test_a_row_group_with_over_two_gigabytes_of_nested_binary(tmp_path):
    blobs = pa.DictionaryArray.from_arrays(np.arange(2200, dtype=np.int32) % 2, [bytes(2**20), b"\1" * 2**20])
    column = pa.ListArray.from_arrays(np.arange(2201, dtype=np.int32), pa.StructArray.from_arrays([blobs], ["bytes"]))
    options = {"store_schema": False, "dictionary_pagesize_limit": 2**23, "write_statistics": False}
    path = write(tmp_path / "0.parquet", {"pictures": column}, **options)
    found, most = [], 0
    for row in ParquetDataset(path):
        found += [(len(blob), blob[-1]) for blob in row["pictures"]["bytes"]]
        most = max(most, pa.total_allocated_bytes())
    assert found == [(2**20, 0), (2**20, 1)] * 1100
    assert most < 2**30


def test_what_lies_under_a_null_list_of_fixed_size_stays_hidden():
    column = pa.FixedSizeListArray.from_arrays(pa.array(list("abcd")), 2, mask=pa.array([False, True]))
    assert values(Dataset.from_arrow(pa.table({"x": column}), fill={"x": "?"})) == [
        {"x": ["a", "b"]},
        {"x": ["?", "?"]},
    ]


def test_tensors_keep_their_axes(source, tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray
    assert source({"x": tensors(np.ones((1, 2, 3)))})[0]["x"].shape == (2, 3)
    paths = [write(tmp_path / f"{n}.pq", {"x": tensors(np.ones((1, n, 4 // n)))}) for n in (2, 4)]
    with pytest.raises(ParseError, match=r"4\.pq"):
        len(ParquetDataset(paths))


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ([1, 5], bool),
        ([0.0, float("nan")], bool),
        ([1, 70000], np.float16),
        ([float("inf"), 1e300], np.float32),
        (pa.array([10**6, 1_500_000], pa.time64("us")), "m8[s]"),
        (pa.array([0, 1], pa.timestamp("ms")), "M8[D]"),
    ],
)
def test_a_stated_dtype_never_changes_a_value(source, column, dtype):
    assert source({"x": column[:1]}, {"x": dtype})[0]["x"].dtype == dtype
    with pytest.raises(ParseError, match="row 1"):
        list(source({"x": column}, {"x": dtype}))


def test_decimals_are_not_rounded_to_suit_another_files_floats(tmp_path):
    paths = [write(tmp_path / "0.parquet", {"a": [Decimal("0.1")]}), write(tmp_path / "1.parquet", {"a": [0.5]})]
    with pytest.raises(ParseError, match=r"1\.parquet"):
        len(ParquetDataset(paths))


def test_a_fill_that_is_a_list_is_for_null_lists(source):
    assert values(source({"x": [[1], None]}, fill={"x": [7, 8]})) == [{"x": [1]}, {"x": [7, 8]}]
    for column, fill in [([[1], None], [1.5]), ([0.5, None], [7])]:
        with pytest.raises(ValueError, match="fill for 'x'"):
            list(source({"x": column}, fill={"x": fill}))


def test_hive_folders_in_a_list_keep_their_column(tmp_path):
    for year in (1, 2):
        write(tmp_path / f"year={year}/month=3/0.parquet", {"n": [0]})
    assert values(ParquetDataset(sorted(tmp_path.iterdir()))) == [{"n": 0, "year": year, "month": 3} for year in (1, 2)]


@pytest.mark.heavy
def test_a_hugging_face_dataset_keeps_its_order_and_columns(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    theirs = pytest.importorskip("datasets").Dataset.from_dict({"a": [1, 2, 3], "b": [4, 5, 6]}).select([2, 0])
    assert values(Dataset.from_arrow(theirs)) == list(theirs)
    assert values(Dataset.from_arrow(theirs.with_format("numpy", columns=["a"]))) == [{"a": 3}, {"a": 1}]
    with pytest.raises(ValueError, match="transform"):
        Dataset.from_arrow(theirs.with_transform(dict))
