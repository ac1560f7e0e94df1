"""`JSONLinesDataset`, against Python's `json`."""

import gzip
import itertools
import json
import math
import os
import pickle
import random
from decimal import Decimal

import numpy as np
import pytest
from servers import Faulty
from support import plain, values

import plait
from plait import DataLossError, JSONLinesDataset, ParseError
from plait._formats.table import json_lines, text

ROWS = [{"id": 1, "name": "Zoë", "tags": [1, 2]}, {"id": 2, "name": "a\u2028b", "tags": []}]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


CLEAN = lines(ROWS)


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()

    def write(data, name=None):
        path = tmp_path / (name or f"{next(numbers)}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda data, *arguments, **keywords: values(JSONLinesDataset(write(data), *arguments, **keywords))


@pytest.fixture(params=["one block", "a block for each line", "no Arrow"])
def every_way(request, monkeypatch):
    """No result may depend on where blocks end, or on which parser takes one."""
    if request.param == "a block for each line":
        monkeypatch.setattr(text, "_BLOCK_BYTES", 1)
    if request.param == "no Arrow":
        monkeypatch.setattr(json_lines, "_by_arrow", lambda *_: None)


def by_position(dataset):
    return [plain(dataset[at]) for at in reversed(range(len(dataset)))][::-1]


def column(*cells):
    return "".join(f'{{"a": {cell}}}\n' for cell in cells)


# Values

LEAVES = {
    "int": lambda rng: rng.choice([0, -7, 2**53 + 1, -(2**63), rng.getrandbits(62)]),
    "float": lambda rng: rng.choice([3, rng.random(), rng.random() * 10.0 ** rng.randint(-300, 20)]),
    "bool": lambda rng: rng.random() < 0.5,
    "str": lambda rng: rng.choice(["", "2024-01-31", '"]}\\', "[{", "é\n😀", "1", "\0"]),
}
FILLS = {"int": -1, "float": -2, "bool": True, "str": "?"}


def random_type(rng, depth):
    """Lists hold no objects, which would be given as objects of lists."""
    if depth and rng.random() < 0.3:
        return {f"k{at}": random_type(rng, depth - 1) for at in range(rng.randint(1, 2))}
    kind = rng.choice([*LEAVES])
    return rng.choice([kind, kind, [kind], [[kind]]])


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if isinstance(kind, dict):
        keys = [key for key in rng.sample([*kind], len(kind)) if rng.random() >= nulls]
        return {key: random_value(rng, kind[key], nulls) for key in keys}
    if isinstance(kind, list):
        return [random_value(rng, kind[0], nulls) for _ in range(rng.randint(not nulls, 3))]
    return LEAVES[kind](rng)


def filled(value, kind):
    if isinstance(kind, dict):
        return {key: filled((value or {}).get(key), part) for key, part in kind.items()}
    if isinstance(kind, list):
        return [filled(item, kind[0]) for item in value or []]
    return FILLS[kind] if value is None else value


def fills(kind, path=()):
    if isinstance(kind, dict):
        return {leaf: fill for key in kind for leaf, fill in fills(kind[key], (*path, key)).items()}
    return fills(kind[0], path) if isinstance(kind, list) else {path: FILLS[kind]}


@pytest.mark.parametrize("seed", range(30))
def test_random_rows_read_as_they_were_written_wherever_blocks_end(seed, write, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(text, "_BLOCK_BYTES", rng.choice([1, 100, 400, 10_000]))
    kind = {f"c{at}": random_type(rng, 2) for at in range(3)}
    rows = [random_value(rng, kind, 0.3) or {} for _ in range(12)]
    rows.insert(rng.randint(0, 12), random_value(rng, kind, 0))
    ending = rng.choice(["\n", "\r\n"])
    data = ending.join(json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows)
    dataset = JSONLinesDataset(write(data), fill=fills(kind))
    assert values(dataset) == by_position(dataset) == [filled(row, kind) for row in rows]


def test_the_last_of_many_lines_decides_the_types(write, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1 << 20)
    data = '{"a": null, "b": [], "c": 1}\n' * 100_000 + '{"a": "x", "b": [1], "c": 1.5}\n'
    dataset = JSONLinesDataset(write(data))
    assert sum(len(batch["c"]) for batch in dataset.batch(10_000)) == 100_001
    assert repr([plain(dataset[0]), plain(dataset[-1])]) == repr(
        [{"a": None, "b": [], "c": 1.0}, {"a": "x", "b": [1], "c": 1.5}]
    )


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ([2**53 + 1, -(2**63)], None, [2**53 + 1, -(2**63)]),
        ([1, 2**64 - 1], None, [1, 2**64 - 1]),
        ([1, 1e300, "null", "-Infinity"], None, [1.0, 1e300, math.nan, -math.inf]),
        (['"007"', '"2024-01-31T00:00:00"'], None, ["007", "2024-01-31T00:00:00"]),
        (['"2024-01-31"'], None, ["2024-01-31"]),
        (["[null]", "[null, null]"], None, [[None], [None, None]]),
        (['[{"x": 1}, {"x": 2}]', "null"], None, [{"x": [1, 2]}, {"x": []}]),
        (['{"": 1}', '{"": 2, "": 3}'], None, [{"": 1}, {"": 3}]),
        ([1, '"x"', "1.50", "true", "null"], str, ["1", "x", "1.50", "true", None]),
        ([1, 2], str, ["1", "2"]),
        ([1, '"2"'], np.int8, [1, 2]),
        ([2**53 + 1, 0.5, 10**400], float, [2.0**53, 0.5, math.inf]),
        (["0.12345678901234567890", 2**70], Decimal, [Decimal("0.12345678901234567890"), Decimal(2**70)]),
        (['"2024-01-31"'], "M8[D]", [np.datetime64("2024-01-31").item()]),
    ],
)
def test_values_keep_their_type_and_digits(cells, dtype, expected, read, every_way):
    assert repr([row["a"] for row in read(column(*cells), {"a": dtype})]) == repr(expected)


@pytest.mark.parametrize("cells", [[2**53 + 1, 0.5], [0.5, -(2**53) - 1], [2**64 - 1, -1], [2**64], [[2**63, 0.5]]])
def test_integers_are_never_rounded_unasked(cells, read, every_way):
    with pytest.raises(ValueError, match=r"'a' has numbers.*np\.float64"):
        read(column(*cells))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, '"x"'], "'a' is text in line 2, but a number before"),
        ([1.5, "null", "true"], "'a' is a boolean in line 3, but a number before"),
        (["[1]", 1], "'a' is a number in line 2, but an array before"),
        (['{"b": [{}]}', '{"b": [[]]}'], "'a/b' is an array in line 2, but an object before"),
    ],
)
def test_a_column_of_two_types_is_named_with_the_line(cells, message, read, every_way):
    with pytest.raises(ParseError, match=rf"0\.jsonl: {message}.*columns"):
        read(column(*cells))


def test_what_is_left_out_may_be_of_any_type(read, every_way):
    data = lines([{"a": {"x": 1, "y": 1}, "b": []}, {"a": {"x": 2, "y": "s"}, "b": 2**70}])
    assert read(data, [("a", "x")]) == [{"a": {"x": 1}}, {"a": {"x": 2}}]
    with pytest.raises(ValueError, match=r"no column 'c'.*'a', 'b'"):
        read(data, ["c"])


def test_a_missing_integer_is_filled_or_named(read, every_way):
    data = lines([{"a": 2**53 + 1}, {}])
    with pytest.raises(ParseError, match=r"row 1: 'a' holds a null.*fill"):
        read(data)
    assert read(data, fill={"a": -1}) == [{"a": 2**53 + 1}, {"a": -1}]


def test_a_value_that_does_not_fit_its_stated_dtype_is_named(read, every_way):
    with pytest.raises(ParseError, match=r"row 1: 'a' holds 1\.5"):
        read(column(1, 1.5), {"a": int})


@pytest.fixture
def inferred(monkeypatch):
    """One item for each block whose types Arrow is asked to find."""
    calls, read_json = [], json_lines.arrow_json.read_json

    def noting(source, reading, parsing):
        calls.extend([source] * (parsing.explicit_schema is None))
        return read_json(source, reading, parsing)

    monkeypatch.setattr(json_lines.arrow_json, "read_json", noting)
    return calls


def test_arrow_is_not_left_to_make_a_column_of_every_id(write, inferred):
    data = lines({"n": n, "scores": {f"user{n}": 1}} for n in range(3000))
    assert len(JSONLinesDataset(write(data), ["n"])) == 3000
    assert not inferred


def test_only_brackets_outside_strings_count_as_nesting(read, inferred):
    with pytest.raises(ParseError, match="line 2"):
        read(column(json.dumps('\\"' + "]" * 100_000), "[" * 100_000 + "]" * 100_000))
    assert not inferred
    assert read(column(json.dumps('\\"' + "{" * 5000))) == [{"a": '\\"' + "{" * 5000}]
    assert inferred


# Files


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", " \n \t\n ")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        CLEAN.replace("\n", "\r", 1),
        CLEAN.replace("{", "\ufeff{"),
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        gzip.compress(CLEAN.encode()),
    ],
)
def test_other_ways_to_save_a_file_give_the_same_rows(data, read, every_way):
    assert read(data) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (json.dumps(ROWS), "one JSON document"),
        (json.dumps(ROWS[0], indent=1), "one JSON document"),
        ('{"a": 1}\r\n\r\n{"a": 2},\r\n', "line 3 is not one whole JSON object"),
        ('{"a": 1}{"a": 2}\n', "line 1 is not one whole JSON object"),
        ('{"a":\n{"b": 1}}\n', "line 1 is not one whole JSON object"),
        ('{"a": 1}\nnull\n', "line 2 .* a single value"),
        ('{"a": "x"}\n{"a": "\\ud83d"}\n', "line 2 has half of a surrogate pair"),
        ('{"\\ud83d": 1}\n', "a key has half of a surrogate pair"),
        (column("[" * 40 + "]" * 40), "nested more than 32 deep"),
        ('{}\n{"a": "é"}\n'.encode("cp1252"), "line 2 is not utf-8"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(data, message, read, every_way):
    with pytest.raises(ValueError, match=rf"0\.jsonl.*{message}"):
        read(data)


def test_a_cut_is_an_error_unless_it_is_between_lines(read):
    data = CLEAN.encode()
    whole = {0: 0, data.index(b"\n"): 1, data.index(b"\n") + 1: 1, len(data) - 1: 2}
    for size in range(len(data)):
        if size in whole:
            assert read(data[:size]) == ROWS[: whole[size]]
            continue
        with pytest.raises(DataLossError, match=rf"{size}\.jsonl: the file ends inside"):
            read(data[:size])


def test_every_cut_of_a_compressed_file_is_an_error(read):
    data = gzip.compress(column(1, 2).encode())
    for size in range(1, len(data)):
        with pytest.raises((DataLossError, ParseError)):
            read(data[:size])


def test_files_are_typed_together(write):
    paths = [write('{"a": 1}'), write(""), write("{}\n"), write('{"b": "x", "a": 0.5}')]
    dataset = JSONLinesDataset(paths)
    expected = [{"a": 1.0, "b": None}, {"a": math.nan, "b": None}, {"a": 0.5, "b": "x"}]
    assert repr(values(dataset)) == repr(by_position(dataset)) == repr(expected)
    with pytest.raises(ParseError, match=r"4\.jsonl: 'a' is text in this file, but a number before"):
        len(JSONLinesDataset([*paths, write('{"a": "x"}')]))


def test_hive_folders_give_columns(write, tmp_path):
    write(column(1), "year=2023/part.jsonl")
    write(column(2), "year=2024/part.jsonl")
    assert values(JSONLinesDataset(tmp_path)) == [{"a": 1, "year": 2023}, {"a": 2, "year": 2024}]


def test_an_edited_file_or_another_argument_is_never_served_from_the_cache(write):
    path = write(lines([{"a": 1, "b": 1}, {"a": "x", "b": 2}]))
    assert by_position(JSONLinesDataset(path, ["b"])) == [{"b": 1}, {"b": 2}]
    assert by_position(JSONLinesDataset(path, {"a": str})) == [{"a": "1"}, {"a": "x"}]
    with pytest.raises(ParseError, match="is text in line 2"):
        len(JSONLinesDataset(path, ["a"]))
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"2", b"3"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert by_position(JSONLinesDataset(path, ["b"])) == [{"b": 1}, {"b": 3}]


def test_a_url_is_read_through_a_fault():
    with Faulty() as server:
        dataset = JSONLinesDataset(server.put("a.jsonl.gz", gzip.compress(CLEAN.encode())))
        server.faults.append("short")
        assert values(dataset) == by_position(dataset) == ROWS


# Pipelines


def test_a_pickled_shuffle_gives_ranks_every_row(write):
    dataset = pickle.loads(pickle.dumps(JSONLinesDataset(write(column(*range(24)))).shuffle(seed=0).batch(6)))
    shares = [values(dataset.distribute(3, rank).at_epoch(0)) for rank in range(3)]
    found = [n for share in shares for batch in share for n in batch["a"]]
    assert sorted(found) == list(range(24)) != found


@pytest.mark.parametrize("order", [lambda rows: rows, lambda rows: rows.shuffle(seed=1)])
def test_it_resumes_from_every_position(order, write, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 30)
    paths = [write(column(*([n] * n for n in range(7)))), write(column([8], [9]))]
    plait.testing.check_resume(lambda: order(JSONLinesDataset(paths)).batch(2))


def test_a_json_file_among_json_lines_brings_a_warning(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    (tmp_path / "metadata.json").write_text('{"rows": 1}\n')
    with pytest.warns(UserWarning, match="metadata.json is read as rows too"):
        JSONLinesDataset(tmp_path)
