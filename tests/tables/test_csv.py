"""`CSVDataset`, against Python's `csv`."""

import bz2
import codecs
import csv
import datetime
import gzip
import io
import itertools
import lzma
import math
import os
import pickle
import random
import sys
from decimal import Decimal

import numpy as np
import pytest
from servers import Faulty
from support import plain, values

import plait
from plait import CSVDataset, DataLossError, ParseError
from plait._formats.table import text

CLEAN = "id,name,price\n1,Zoë,1.5\n2,Bo,-20.25\n"
ROWS = [{"id": 1, "name": "Zoë", "price": 1.5}, {"id": 2, "name": "Bo", "price": -20.25}]


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()

    def write(data, name=None):
        path = tmp_path / (name or f"{next(numbers)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda data, *arguments, **keywords: values(CSVDataset(write(data), *arguments, **keywords))


def by_position(dataset):
    return [plain(dataset[at]) for at in reversed(range(len(dataset)))][::-1]


def zstd_compress(data):
    return pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd").compress(data)


def numbered(count):
    return "n,word\n" + "".join(f'{n},"w,{n}"\n' for n in range(count))


# Cells


def test_real_files_read_as_python_reads_them(real):
    paths = sorted((real / "formats/csv").iterdir())
    assert paths
    for path in paths:
        with open(path, newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        as_text = CSVDataset(path, dict.fromkeys(rows[0], str))
        assert values(as_text) == by_position(as_text) == rows
        if all(all(row.values()) for row in rows):
            assert [{key: str(value) for key, value in row.items()} for row in values(CSVDataset(path))] == rows


@pytest.mark.parametrize("seed", range(25))
def test_random_tables_read_as_they_were_written_wherever_blocks_end(seed, write, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(text, "_BLOCK_BYTES", rng.choice([1, 3, 7, 20, 100]))
    parts = ["a", "é", "日", " ", ",", ";", "\t", "|", '"', "\n", "\r", "\r\n", "\ufeff", "1", "\\"]
    names = [f"c{at}" for at in range(rng.randint(2, 4))]
    rows = [["".join(rng.choices(parts, k=rng.randrange(5))) for _ in names] for _ in range(12)]
    rows = [row for row in rows if "".join(row).strip(" \t")]
    delimiter, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r", "\r\n"])
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]) if ending == "\r\n" else csv.QUOTE_ALL
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(
        [names, *rows]
    )
    data = out.getvalue().removesuffix(rng.choice([ending, ""])).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    dataset = CSVDataset(write(data), dict.fromkeys(names, str))
    assert values(dataset) == by_position(dataset) == [dict(zip(names, row, strict=True)) for row in rows]


def test_random_text_reads_as_strict_python_reads_it_or_is_refused(read, monkeypatch):
    rng, outcomes = random.Random(0), set()
    for _ in range(120):
        monkeypatch.setattr(text, "_BLOCK_BYTES", rng.choice([1, 5, 1000]))
        body = "".join(rng.choices(["x", "y,", '"', '"q",', '""', ",z\n", "\r\n"], k=rng.randrange(1, 7)))
        try:
            rows = list(csv.reader(io.StringIO(body, newline=""), strict=True))
        except csv.Error:
            rows = [["damaged"]]
        rows = [row for row in rows if any(row) or ('"' in body and len(row) not in (0, 2))]
        outcomes.add(sound := all(len(row) == 2 for row in rows))
        if sound:
            assert read(f"a,b\n{body}", delimiter=",") == [{"a": a, "b": b} for a, b in rows], body
        elif any(map(any, rows)):
            with pytest.raises((ParseError, DataLossError)):
                read(f"a,b\n{body}", delimiter=",")
    assert outcomes == {True, False}


def test_a_quoted_crlf_survives_every_edge(read, monkeypatch):
    for size in range(1, 12):
        monkeypatch.setattr(text, "_BLOCK_BYTES", size)
        assert read('a,b\r\n"x\r\ny",1\r\n"\r\n",2\r\n') == [{"a": "x\r\ny", "b": 1}, {"a": "\r\n", "b": 2}]


def test_a_quoted_crlf_survives_the_edge_of_arrows_own_blocks(read):
    cell = "x" * (2**20 - len('a,b\n"\r')) + "\r\ny"
    assert read(f'a,b\n"{cell}",1\n') == [{"a": cell, "b": 1}]


def test_a_mark_is_dropped_and_words_for_null_stay_words(read):
    assert read("\ufeffword,n\nnull,1\nNA,2\nNone,3\n", ["word"]) == [{"word": w} for w in ("null", "NA", "None")]


def test_a_quote_inside_a_cell_is_text(read):
    assert read('size,n\n5" disk,1\n3" disk,2\n') == [{"size": '5" disk', "n": 1}, {"size": '3" disk', "n": 2}]


@pytest.mark.parametrize("data", ['a\tb\n"x\t1\ny\t2\n"z"\t3\n', 'a\tb\n"Hi" he said\t1\n', 'a,b\n"a \\"b\\"",1\n'])
def test_quotes_that_were_meant_as_text_neither_vanish_nor_join_rows(data, read):
    with pytest.raises(ParseError, match="line 2 goes on after its closing quote"):
        read(data)


# Types


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " -2 "], [1, -2]),
        (["007", "1"], ["007", "1"]),
        (["+4912", "1"], ["+4912", "1"]),
        (["9007199254740993", "-9223372036854775808"], [2**53 + 1, -(2**63)]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["18446744073709551615", "-1"], ["18446744073709551615", "-1"]),
        (["18446744073709551616"], ["18446744073709551616"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["1", ".5", "1e-3", "-inf", "0.1"], [1.0, 0.5, 0.001, -math.inf, 0.1]),
        (["1234e56"], ["1234e56"]),
        (["TRUE", "false"], [True, False]),
        (["true", "1"], ["true", "1"]),
        (["2024-01-31", "12:30:00"], ["2024-01-31", "12:30:00"]),
        (["1", "NA", ""], ["1", "NA", ""]),
        (["", ""], ["", ""]),
        (["555 123 456"], ["555 123 456"]),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_a_column_has_the_type_that_keeps_every_cell(cells, expected, block, read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    found = [row["a"] for row in read("a,b\n" + "".join(f"{cell},x\n" for cell in cells))]
    assert repr(found) == repr(expected)


def test_one_late_cell_changes_only_its_own_column_of_a_wide_table(read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1)
    rows = read(("1," * 19 + "1\n") * 2 + "1," * 18 + "0.5,x\n", header=False)
    assert repr(list(rows[0].values())) == repr([1] * 18 + [1.0, "1"])


def test_the_last_of_many_rows_decides_the_types(write, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1 << 16)
    dataset = CSVDataset(write("a,b,c\n" + ",1,1\n" * 100_000 + "x,y,1.5\n"))
    assert len(dataset) == 100_001
    assert repr([plain(dataset[0]), plain(dataset[-1])]) == repr(
        [{"a": "", "b": "1", "c": 1.0}, {"a": "x", "b": "y", "c": 1.5}]
    )


@pytest.mark.parametrize(
    ("cell", "dtype", "expected"),
    [
        ("007", np.int16, np.int16(7)),
        ("+12.0", np.uint8, np.uint8(12)),
        ("0.5", np.float32, np.float32(0.5)),
        ("1", bool, np.True_),
        ("1.10", str, "1.10"),
        ("é", bytes, "é".encode()),
        ("0.12345678901234567890", Decimal, Decimal("0.12345678901234567890")),
        ("2024-01-31", "M8[D]", np.datetime64("2024-01-31")),
        ("2024-01-31T03:00:00+02:00", "M8[s]", np.datetime64(datetime.datetime(2024, 1, 31, 1), "s")),
    ],
)
def test_a_stated_dtype_is_given(cell, dtype, expected, write):
    assert repr(CSVDataset(write(f"a,b\n{cell},1\n"), {"a": dtype})[0]) == repr({"a": expected})


@pytest.mark.parametrize(
    ("cell", "dtype", "decimal"),
    [
        ("300", np.uint8, "."),
        ("0xFF", np.int8, "."),
        ("1.5", int, "."),
        ("n/a", float, "."),
        ("1.000", int, ","),
        ("1.000", float, ","),
    ],
)
def test_a_cell_that_does_not_fit_its_stated_dtype_is_named(cell, dtype, decimal, read):
    with pytest.raises(ParseError, match=r"0\.csv, row 1: 'a' holds"):
        read(f"a;b\n1;x\n{cell};x\n", {"a": dtype}, decimal=decimal)


def test_an_empty_cell_among_numbers_is_a_null(read):
    data = "n,x,none\n9007199254740993,,\n,0.5,\n"
    with pytest.raises(ParseError, match=r"row 1: 'n' holds a null.*fill"):
        read(data)
    assert repr(read(data, fill={"n": -1, "none": 0})) == repr(
        [{"n": 2**53 + 1, "x": math.nan, "none": 0}, {"n": -1, "x": 0.5, "none": 0}]
    )


# Dialects


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\r\r\n", "\n\n", "\n,,\n", "\n , ,\n", "\n  \n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ";\t|"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("id,name,", " id , name,"),
        '\n,,\n"","",""\n' + CLEAN,
        "sep=:\r\n" + CLEAN.replace(",", ":"),
        '\ufeff"sep=;"\n' + CLEAN.replace(",", ";"),
        *(pack(CLEAN.encode()) for pack in (gzip.compress, bz2.compress, lzma.compress)),
    ],
)
def test_other_ways_to_save_a_file_give_the_same_rows(data, read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 16)
    assert read(data) == ROWS


@pytest.mark.parametrize(
    ("data", "argument", "value"),
    [
        ("Prices\n" + CLEAN, "skip_rows", 1),
        ("Prices\r\n\r\n" + CLEAN.replace(",", ";"), "skip_rows", 2),
        ("Prices\r" + CLEAN.replace(",", "\t"), "skip_rows", 1),
        ("Prices, 2024\n" + CLEAN.replace(",", ";"), "skip_rows", 1),
        ("Prices,,\n,,\n" + CLEAN, "skip_rows", 1),
        ("Prices,2024,\n" + CLEAN, "skip_rows", 1),
        ('# 5" disks\n# "more\n' + CLEAN, "skip_rows", 2),
        (CLEAN.replace(",", ";").replace(".", ","), "decimal", ","),
        ('id,name,price\n1,Zoë,"1,5"\n2,Bo,"-20,25"\n', "decimal", ","),
        (CLEAN.encode("cp1252"), "encoding", "cp1252"),
        (CLEAN.encode("utf-16-le"), "encoding", "utf-16-le"),
        (CLEAN.encode("utf-16-be"), "encoding", "utf-16-be"),
    ],
)
def test_an_error_names_the_argument_that_gives_the_same_rows(data, argument, value, read):
    with pytest.raises(ParseError, match=argument):
        read(data)
    assert read(data, **{argument: value}) == ROWS


@pytest.mark.parametrize("cell", ["1,234", "1,234.5", "1.234,5", "1 234,5", "1\xa0234.5"])
def test_grouped_thousands_are_never_guessed(cell, write):
    paths = [write("a;b\n1;x\n"), write(f"a;b\n{cell};x\n")]
    with pytest.raises(ParseError, match=r"1\.csv: 'a' has numbers.*decimal=','"):
        len(CSVDataset(paths))
    assert values(CSVDataset(paths, {"a": str})) == [{"a": "1"}, {"a": cell}]
    assert values(CSVDataset(paths, ["b"])) == [{"b": "x"}] * 2


def test_a_decimal_comma_is_not_taken_for_the_delimiter(read):
    assert read("a\n1,5\n2,5\n", decimal=",") == [{"a": 1.5}, {"a": 2.5}]
    assert read("1,5\n2,5\n", decimal=",", header=False) == [{0: 1.5}, {0: 2.5}]
    assert read("1,5;2\n2,5;3\n", decimal=",", header=False) == [{0: 1.5, 1: 2}, {0: 2.5, 1: 3}]


def test_delimiters_that_fit_equally_well_are_not_guessed(read):
    data = "a.jpg,cat|dog\nb.jpg,cow|hen\n"
    with pytest.raises(ParseError, match="Pass one of them as delimiter"):
        read(data, header=False)
    assert read(data, header=False, delimiter=",")[0] == {0: "a.jpg", 1: "cat|dog"}
    assert read(data.replace("|", "\t"), header=False)[0] == {0: "a.jpg,cat", 1: "dog"}
    assert read('a,"b;c"\n1,"2;3"\n') == [{"a": 1, "b;c": "2;3"}]


def test_the_delimiter_is_found_in_a_very_wide_table(read):
    names = [f"{'gene' * 50}{at}" for at in range(400)]
    assert read("\t".join(names) + "\n" + "\t".join("7" * 400), names[-1:]) == [{names[-1]: 7}]


def test_one_column_keeps_its_spaces_and_quoted_empty_cells(read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1)
    assert read('word\na; b\n \n\n""\nc\n') == [{"word": word} for word in ("a; b", " ", "", "c")]


def test_a_first_row_of_quotes_is_not_blank(read):
    assert read(',"""",\na,b,c\n', header=False) == [{0: "", 1: '"', 2: ""}, {0: "a", 1: "b", 2: "c"}]


def test_without_a_header_columns_are_numbered_or_named(read):
    data = "1,a\n2,b\n"
    assert read(data, header=False) == [{0: 1, 1: "a"}, {0: 2, 1: "b"}]
    assert read(data, [1], header=False) == [{1: "a"}, {1: "b"}]
    assert read(data, {"n": str, "w": None}, header=False) == [{"n": "1", "w": "a"}, {"n": "2", "w": "b"}]
    with pytest.raises(ParseError, match="must name all 2 columns"):
        read(data, ["n"], header=False)


def test_a_header_of_numbers_is_warned_of(read):
    with pytest.warns(UserWarning, match="header=False"):
        read("1.5,2e-3\n3,4\n")


def test_columns_with_no_name(read):
    assert read(",a\n0,x\n") == [{"": 0, "a": "x"}]
    assert read("a,\n1,note\n", ["a"]) == [{"a": 1}]


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        ('a,b\r\n"x\r\ny",1\r\n\r\n2\r\n', {}, "line 5 has 1 cell, but the first row has 2"),
        ("T\n\na,b\n1,2\n1,2,3\n", {"skip_rows": 1}, "line 5 has 3 cells"),
        (CLEAN + CLEAN, {}, "the header comes again"),
        ('\ufeff"a","b"\n1,2\n' * 2, {}, "the header comes again"),
        ("a,a\n1,2\n", {}, "'a' comes twice"),
        (CLEAN, {"skip_rows": 3}, "no header is left"),
        (CLEAN, {"columns": ["cost"]}, "no column 'cost'.*'price'"),
        ('{"a": 1, "b": 2}\n', {}, "JSONLinesDataset"),
        (b"PK\3\4\x14\0\0\0\xff", {}, "a zip archive"),
        ("version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_a_faulty_file_is_named_with_its_fault(data, keywords, message, block, read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    with pytest.raises(ValueError, match=rf"0\.csv.*{message}"):
        read(data, **keywords)


@pytest.mark.parametrize(
    ("argument", "value"),
    [("delimiter", ", "), ("delimiter", '"'), ("header", 0), ("skip_rows", -1), ("decimal", ";"), ("encoding", "x")],
)
def test_a_bad_argument_is_named_at_once(argument, value, write):
    with pytest.raises((TypeError, ValueError), match=argument):
        CSVDataset(write(CLEAN), **{argument: value})


# Files


def test_files_match_by_name_and_are_typed_together(write):
    paths = [write("a,b\n1,2\n"), write(""), write("b;a"), write("b\ta\nx\t0.5\n")]
    dataset = CSVDataset(paths)
    assert repr(values(dataset)) == repr(by_position(dataset)) == repr([{"a": 1.0, "b": "2"}, {"a": 0.5, "b": "x"}])
    assert values(CSVDataset(paths[1:3])) == values(CSVDataset(paths[1], ["a"])) == []


@pytest.mark.parametrize("step", [1, -1])
def test_a_column_that_a_file_lacks_is_filled_or_named(step, write):
    paths = [write("a,b\n1,2\n"), write("a\n3\n")][::step]
    with pytest.raises(ParseError, match=r"1\.csv: 'b' is not in this file, though it is in .*0\.csv"):
        len(CSVDataset(paths))
    assert values(CSVDataset(paths, fill={"b": -1}))[::step] == [{"a": 1, "b": 2}, {"a": 3, "b": -1}]


def test_hive_folders_give_columns(write, tmp_path):
    write("a\n1\n", "year=2023/zip=007/part.csv")
    write(gzip.compress(b"a\n2\n"), "year=2024/zip=120/part.csv.gz")
    write("Notes", "README.md")
    assert values(CSVDataset(tmp_path)) == [{"a": 1, "year": 2023, "zip": "007"}, {"a": 2, "year": 2024, "zip": "120"}]


def test_a_cut_is_an_error_unless_what_is_left_is_a_whole_table(read):
    data = 'a,b,c\nx,"y\né","z"\nu,v,w\n'.encode()
    for size in range(len(data)):
        try:
            names, *rows = [*csv.reader(io.StringIO(data[:size].decode(), newline=""), strict=True)] or [[]]
            expected = [dict(zip(names, row, strict=True)) for row in rows]
        except (csv.Error, ValueError):
            with pytest.raises((DataLossError, ParseError), match=rf"{size}\.csv"):
                read(data[:size])
        else:
            assert read(data[:size]) == expected, size


@pytest.mark.parametrize("pack", [gzip.compress, zstd_compress])
def test_every_cut_of_a_compressed_file_is_an_error(pack, read):
    data = pack(CLEAN.encode())
    assert read(data) == ROWS
    for size in range(4, len(data)):
        with pytest.raises(DataLossError):
            read(data[:size])


def test_an_edited_file_or_another_argument_is_never_served_from_the_cache(write):
    path = write("a;b\n1;2\n3;4\n")
    assert by_position(CSVDataset(path)) == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert by_position(CSVDataset(path, delimiter=",")) == [{"a;b": "1;2"}, {"a;b": "3;4"}]
    assert by_position(CSVDataset(path, ["x", "y"], header=False, skip_rows=2)) == [{"x": 3, "y": 4}]
    before = path.stat()
    path.write_text("a;b\nx;2\n3;5\n", newline="")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert by_position(CSVDataset(path)) == [{"a": "x", "b": 2}, {"a": "3", "b": 5}]


def test_a_url_is_read_through_a_fault_and_again_when_it_changes():
    with Faulty() as server:
        dataset = CSVDataset(server.put("a.csv", CLEAN.encode()))
        server.faults.append(503)
        assert values(dataset) == by_position(dataset) == ROWS
        changed = CSVDataset(server.put("a.csv", CLEAN.replace("Bo", "Cy").encode()))
        assert [row["name"] for row in by_position(changed)] == ["Zoë", "Cy"]


# Pipelines


def test_a_shuffle_has_every_row_and_survives_pickling(write, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 100)
    dataset = CSVDataset(write(numbered(100))).shuffle(seed=0)
    rows, ordered = values(dataset), [{"n": n, "word": f"w,{n}"} for n in range(100)]
    assert sorted(rows, key=lambda row: row["n"]) == ordered != rows
    assert values(pickle.loads(pickle.dumps(CSVDataset(write(numbered(100))).shuffle(seed=0)))) == rows


@pytest.mark.parametrize("order", [lambda rows: rows, lambda rows: rows.shuffle(seed=1)])
def test_it_resumes_from_every_position(order, write, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 30)
    paths = [write(numbered(7)), write(numbered(4))]
    plait.testing.check_resume(lambda: order(CSVDataset(paths)).batch(2))


def test_ranks_share_the_rows(write):
    dataset = CSVDataset(write(numbered(12))).batch(6)
    shares = [values(dataset.distribute(3, rank).at_epoch(0)) for rank in range(3)]
    assert sorted(n for share in shares for batch in share for n in batch["n"]) == list(range(12))


def test_a_manifest_names_files_to_decode(write, tmp_path):
    for n in range(5):
        write(str(n * 10), f"data/{n}.txt")
    manifest = write("value,label\n" + "".join(f"{n}.txt,{n}\n" for n in range(5)))
    dataset = CSVDataset(manifest).read_files(["value"], root=tmp_path / "data").shuffle(seed=0).decode({"value": int})
    assert sorted(values(dataset), key=lambda row: row["label"]) == [{"value": n * 10, "label": n} for n in range(5)]
