import bz2
import gzip
import pickle
import random
import zlib

import pytest

import plait
from plait import Dataset, FixedLengthRecordDataset, TextLineDataset
from plait._formats import text as text_format
from plait.testing import check_resume

LINES = ["première", "", "a\0b", "漢字 \u2028 \x0c", "last"]
PACKERS = [bytes, gzip.compress, zlib.compress, lambda data: b"".join(map(gzip.compress, [data[:5], b"", data[5:]]))]


@pytest.fixture
def saved(tmp_path):
    def save(data, name="file"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.fixture(params=[False, True], ids=["whole", "in pieces"])
def _blocks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(text_format, "_BLOCK_BYTES", 3)
        monkeypatch.setattr(text_format, "_HEAD_BYTES", 64)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("pack", PACKERS)
def test_lines_however_they_were_saved(saved, pack):
    for mark, encoding in [("", "utf-8"), *(("\ufeff", f"utf-{e}") for e in ("8", "16-le", "16-be", "32-le", "32-be"))]:
        for end in ("\n", "\r\n", "\r"):
            for last in ("", end):
                text = mark + end.join(LINES * 4) + last
                data = pack(text.encode(encoding))
                if pack is not zlib.compress or text_format._HEAD_BYTES > 64:
                    assert [line.decode() for line in TextLineDataset(saved(data))] == LINES * 4


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [b""]),
        (b"a\rb\nc\r", [b"ab", b"c"]),
        (b"caf\xe9\n", [b"caf\xe9"]),
        (b"x^2 + y\n", [b"x^2 + y"]),
        (b"BZh is a word\n", [b"BZh is a word"]),
    ],
)
def test_odd_text(saved, data, lines):
    assert list(TextLineDataset(saved(data))) == lines


@pytest.mark.parametrize(
    ("data", "compression", "message"),
    [
        ("one\ntwo\n".encode("utf-16-le"), None, "UTF-16 text with no byte-order mark"),
        ("one\ntwo\n".encode("utf-16")[:-1], None, "not in the encoding"),
        (bz2.compress(b"one\n"), None, "bzip2"),
        (gzip.compress(b"one\n"), "", "GZIP file"),
        (b"one\n", "gzip", "not compressed"),
    ],
)
def test_what_is_refused(saved, data, compression, message):
    with pytest.raises(plait.DataLossError, match=message):
        list(TextLineDataset(saved(data), compression))


@pytest.mark.parametrize("pack", PACKERS[:2])
@pytest.mark.parametrize("size", [3, 4, 1000])
def test_a_late_line_feed_does_not_join_lines_that_returns_end(saved, monkeypatch, pack, size):
    monkeypatch.setattr(text_format, "_BLOCK_BYTES", size)
    monkeypatch.setattr(text_format, "_HEAD_BYTES", 64)
    data = b"line\r" * 20 + b"a\nb\r\n\r\nc\rd\r\re\n"
    assert list(TextLineDataset(saved(pack(data)))) == data.splitlines()


def test_a_line_has_a_limit(saved, monkeypatch):
    monkeypatch.setattr(text_format, "MOST_LINE_BYTES", 10)
    with pytest.raises(plait.DataLossError, match=r"record 1.*longer than 10"):
        list(TextLineDataset(saved(b"a\n" + b"b" * 11)))


def test_a_cut_gzip_file_gives_whole_lines_then_an_error_then_the_next_file(saved):
    lines = [b"line %d" % n for n in range(30)]
    data = gzip.compress(b"\n".join(lines) + b"\n")
    for size in range(3, len(data)):
        iterator, found = iter(TextLineDataset([saved(data[:size]), saved(b"next", "other")])), []
        with pytest.raises(plait.DataLossError, match="cut short"):
            found.extend(iterator)
        assert found == lines[: len(found)]
        assert list(iterator) == [b"next"]
    assert found == lines


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("pack", PACKERS[:2])
@pytest.mark.parametrize(("header", "footer"), [(0, 0), (7, 0), (2, 9)])
def test_fixed_records(saved, pack, header, footer):
    rng = random.Random(0)
    groups = [[rng.randbytes(2) + b"\0\0" for _ in range(count)] for count in (5, 0, 3)]
    paths = [saved(pack(b"h" * header + b"".join(g) + b"f" * footer), str(n)) for n, g in enumerate(groups)]
    records = [record for group in groups for record in group]
    ds = FixedLengthRecordDataset(paths, 4, header, footer)
    assert list(ds) == list(pickle.loads(pickle.dumps(ds))) == records
    assert list(FixedLengthRecordDataset(Dataset.list_files(paths, shuffle=False), 4, header, footer)) == records
    if pack is bytes:
        expected = Dataset.from_sequence(records).shuffle(seed=0).repeat(3)
        assert list(ds.shuffle(seed=0).repeat(3)) == list(expected)
    else:
        assert ds.cardinality() == plait.UNKNOWN_CARDINALITY


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_fixed_records_must_fill_the_file(saved, pack):
    with pytest.raises(plait.DataLossError, match=r"record 2 \(offset 5\).*6 bytes"):
        list(iter(FixedLengthRecordDataset(saved(pack(b"#aabbc")), 2, 1)))


def test_fixed_records_cut_while_being_read(saved):
    ds = FixedLengthRecordDataset(saved(b"aabbcc"), 2)
    assert len(ds) == 3
    saved(b"aab")
    with pytest.raises(plait.DataLossError, match="record 2"):
        ds[2]


@pytest.mark.usefixtures("_blocks")
def test_resumes(saved):
    paths = [saved(b"a\nb\nc\nd\n" * 2, "0"), saved(b"", "1"), saved(gzip.compress(b"e\nf\ng\n"), "2")]
    check_resume(lambda: TextLineDataset(paths))
    check_resume(lambda: TextLineDataset(Dataset.list_files(paths)).batch(2))
    check_resume(lambda: FixedLengthRecordDataset(paths, 2))


def test_urls(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/lines.gz"
    with fsspec.open(url, "wb") as file:
        file.write(gzip.compress(b"ab\ncd\n"))
    assert list(TextLineDataset(url)) == [b"ab", b"cd"]
    assert list(FixedLengthRecordDataset(url, 3)) == [b"ab\n", b"cd\n"]
