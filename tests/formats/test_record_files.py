"""Finding record files, their framing and compression, and damage to them."""

import bisect
import gzip
import itertools
import os
import pickle
import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from framing import flipped, framed, header, until_loss
from support import write_records

from plait import DataLossError, Dataset, TextLineDataset, TFRecordDataset, _native
from plait._core.fused.byte_column import ByteColumn
from plait._formats.tfrecord.verify import Damage, verify
from plait._storage.data_file import find_files

RECORDS = [b"first", b"", b"the third\0", b"4"]
DATA = framed(RECORDS)
STARTS = [0, *itertools.accumulate(len(record) + 16 for record in RECORDS)]
PACKERS = {"GZIP": lambda data: gzip.compress(data, mtime=0), "ZLIB": zlib.compress}
ORDERS = {"in order": lambda ds: ds, "shuffled": lambda ds: ds.shuffle(seed=0)}


def read(names, *arguments, **options):
    # `list(ds)` would ask for the length, and so build the index.
    return list(iter(TFRecordDataset(names, *arguments, **options)))


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count()

    def save(data, name=None):
        path = tmp_path / (name or f"file-{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return save


def skipping(path):
    """The records that are left, and whether there was a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return read(path, on_error="skip"), any("Skipped" in str(warning.message) for warning in caught)


def test_matches_are_sorted_and_a_list_keeps_its_order(save, tmp_path):
    paths = {name: save(framed([name.encode()]), name) for name in ("b", "c", "a")}
    assert read(tmp_path / "*") == read(tmp_path) == read(set(paths.values())) == [b"a", b"b", b"c"]
    for names in ([paths["c"], tmp_path / "[ab]"], np.array([str(paths[name]) for name in "cab"])):
        assert read(names) == [b"c", b"a", b"b"]
    assert read(os.fsencode(paths["a"])) == read(f"file://{paths['a']}") == [b"a"]


def test_a_folder_passes_over_hidden_files_markers_and_folders(save, tmp_path):
    save(DATA, "data")
    for name in (".data.crc", "_SUCCESS", "inner/data"):
        save(b"junk", name)
    assert read(tmp_path) == read(tmp_path / "*") == RECORDS


def test_shard_specs(save, tmp_path):
    for shard, ending in itertools.product(range(3), ("", ".rec")):
        save(framed([b"%d" % shard]), f"set-{shard:05d}-of-00003{ending}")
    assert read(tmp_path / "set@3") == read(tmp_path / "set@3.rec") == [b"0", b"1", b"2"]
    assert read(save(DATA, "literal@2")) == RECORDS
    (tmp_path / "set-00001-of-00003").unlink()
    with pytest.raises(FileNotFoundError, match=r"1 of the 3 shards.*set-00001-of-00003"):
        TFRecordDataset(tmp_path / "set@3")


@pytest.mark.parametrize("name", ["missing", "missing-*", "", "none@0"])
def test_no_match_is_an_error(tmp_path, name):
    with pytest.raises(FileNotFoundError):
        TFRecordDataset(tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"filenames": []}, FileNotFoundError),
        ({"filenames": 3}, TypeError),
        ({"compression_type": "zip"}, ValueError),
        ({"on_error": "ignore"}, ValueError),
    ],
)
def test_wrong_arguments(save, arguments, kind):
    with pytest.raises(kind):
        TFRecordDataset(**{"filenames": save(DATA), **arguments})


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", ["a b", "é-数据", "set[1]", "v[1]/x", "back~up", "~odd", "what?"])
def test_odd_names(save, tmp_path, monkeypatch, kind, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    path = save(gzip.compress(DATA), name + ".rec")
    for given in (path, f"~/{name}.rec", f"{name}.rec", tmp_path / f"{name}*"):
        assert list(TFRecordDataset(kind(given), compression_type="gzip")) == RECORDS
    assert read(path.as_uri()) == read(f"file://{path}") == RECORDS


def test_a_file_url_may_hold_a_percent_sign_as_it_is(save):
    save(b"another file", "a b")
    path = save(DATA, "a%20b")
    assert read(f"file://{path}") == read(path.as_uri()) == RECORDS


def test_an_open_file_is_not_a_list_of_names(save):
    with save(DATA).open("rb") as file, pytest.raises(TypeError, match="not BufferedReader"):
        TFRecordDataset(file)


def test_a_pattern_that_matches_only_folders_says_so(save, tmp_path):
    save(DATA, "part-0/data")
    with pytest.raises(FileNotFoundError, match=r"only folders.*part-\*.\*"):
        TFRecordDataset(tmp_path / "part-*")


def test_changing_directory_does_not_lose_the_files(save, tmp_path, monkeypatch):
    save(DATA, "data")
    monkeypatch.chdir(tmp_path)
    ds = TFRecordDataset("data")
    monkeypatch.chdir("/")
    assert list(iter(ds)) == list(ds) == RECORDS


def test_folders_made_in_different_orders_pair_up(save, tmp_path):
    names = [f"{number}.png" for number in (3, 10, 1, 2)]
    for image, mask in zip(names, reversed(names), strict=True):
        save(b"", f"images/{image}"), save(b"", f"masks/{mask}")
    pairs = Dataset.zip(*(Dataset.list_files(tmp_path / side / "*", shuffle=False) for side in ("images", "masks")))
    assert [tuple(map(os.path.basename, pair)) for pair in pairs] == [(name.encode(),) * 2 for name in sorted(names)]


def test_a_dataset_of_names_is_a_stream(save):
    ds = TFRecordDataset(Dataset.from_tensor_slices([str(save(DATA)), str(save(framed([b"x"])))]))
    assert list(ds) == [*RECORDS, b"x"]
    with pytest.raises(TypeError):
        len(ds)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_hanging(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        read(tmp_path / "pipe")


def test_tensorflows_own_bytes(save):
    data = bytes.fromhex("0300000000000000 b099490e 616263 6e57f121" + "0000000000000000 29039807 d8ea82a2")
    assert framed([b"abc", b""]) == data
    assert read(save(data + data)) == [b"abc", b""] * 2


@pytest.mark.parametrize("compression", [None, "", "GZIP", "ZLIB"])
def test_an_empty_file_has_no_records(save, compression):
    for data in {b"", PACKERS.get(compression, bytes)(b"")}:
        assert read(save(data), compression) == list(TFRecordDataset(save(data), compression)) == []
        assert read(save(data), compression, on_error="skip") == []


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_zeros_stay_as_they_are(tmp_path, compression):
    records = [bytes(4096), b"a\0"]
    ds = TFRecordDataset(write_records(tmp_path / "zeros", records, compression))
    assert list(iter(ds)) == ds.batch(2)[0].tolist() == list(ds.cache()) == records


@pytest.mark.parametrize(("length", "magic"), [(35_615, "1f8b"), (559_903, "1f8b08"), (40_056, "789c")])
def test_a_plain_file_may_begin_like_a_compressed_one(save, length, magic):
    path = save(_native.frame(bytes(length)))
    assert path.read_bytes().hex().startswith(magic)
    assert read(path) == list(TFRecordDataset(path)) == [bytes(length)]


@pytest.mark.parametrize(("actual", "named"), list(itertools.permutations(["", "GZIP", "ZLIB"], 2)))
def test_the_wrong_compression_is_an_error_even_with_an_index(save, actual, named):
    path = save(PACKERS.get(actual, bytes)(DATA))
    assert len(TFRecordDataset(path)) == 4
    for use in (lambda ds: next(iter(ds)), len):
        with pytest.raises(DataLossError, match=f"the file is {actual or 'not compressed'}"):
            use(TFRecordDataset(path, named))


def bgzip(data):
    """The blocked gzip of the SAM specification, with its empty last block."""
    blocks = []
    for piece in (data[:20], data[20:], b""):
        deflated = zlib.compress(piece, wbits=-15)
        start = bytes.fromhex("1f8b0804 00000000 00ff 0600 4243 0200") + struct.pack("<H", len(deflated) + 25)
        blocks.append(start + deflated + struct.pack("<II", zlib.crc32(piece), len(piece)))
    return b"".join(blocks)


@pytest.mark.parametrize("library", ["fastest", "zlib"])
def test_joined_members_give_all_their_records(save, monkeypatch, library):
    if library == "zlib":
        monkeypatch.setattr("plait._storage.inflate._fastest", lambda: zlib)
    members = b"".join(map(gzip.compress, [DATA[:7], b"", DATA[7:] + DATA, b""]))
    assert gzip.decompress(bgzip(DATA) * 2) == DATA * 2
    for data in (members, bgzip(DATA) * 2, zlib.compress(DATA) * 2):
        assert read(save(data)) == list(TFRecordDataset(save(data))) == RECORDS * 2


def test_records_that_span_many_blocks(tmp_path):
    records = [np.random.default_rng(size).bytes(size) for size in (3_000_000, 5, 700_000, 1 << 20)]
    path = write_records(tmp_path / "large", records, "GZIP")
    assert read(path) == list(TFRecordDataset(path)) == records


@pytest.mark.parametrize("tail", [bytes(32), b"junk"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_anything_after_the_end_is_damage(save, pack, tail):
    found, error = until_loss(TFRecordDataset(save(pack(DATA) + tail)))
    assert (found, error.offset, error.record) == (RECORDS, len(DATA), 4)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("data", "guess"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html><body>404</body></html>", "HTML page"),
        (b"Not Found", "text that begins 'Not Found'"),
        (b"x^2 + y^2, which has zlib's magic", r"text that begins .x\^2"),
        (b"PAR1" + bytes(100), "Parquet"),
        (bytes.fromhex("83af70d10d884a3f 0000000000000000 4000000000000000") + bytes(100), "ArrayRecord"),
        (b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0" + bytes(100), "Arrow stream"),
        (b"\x38" + bytes(7) + b'{"w":{"dtype":"F32"}}' + bytes(100), "safetensors"),
        (pickle.dumps(list(range(100))), "pickle"),
        (gzip.compress(b"a,b\n1,2\n3,4\n5,6\n", mtime=0), "text that begins 'a,b"),
    ],
)
def test_a_file_of_another_kind_says_what_it_looks_like(save, data, guess, on_error):
    for use in (lambda ds: next(iter(ds)), len):
        with pytest.raises(DataLossError, match=f"not a TFRecord file.*{guess}"):
            use(TFRecordDataset(save(data), on_error=on_error))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_of_no_known_kind_is_never_an_empty_dataset(save, pack):
    unknown = save(pack(bytes(range(200, 256)) * 20))
    with pytest.raises(DataLossError, match="of some other kind"):
        read(unknown)
    for _ in ("built", "cached"):
        with pytest.raises(DataLossError, match="not a TFRecord file"):
            read(unknown, on_error="skip")
    assert skipping([unknown, save(DATA)]) == (RECORDS, True)
    assert skipping(Dataset.from_tensor_slices([str(unknown), str(save(DATA))])) == (RECORDS, True)


def test_a_lone_record_with_a_damaged_header_is_skipped(save):
    for place in range(12):
        assert skipping(save(flipped(framed([bytes(range(200, 256))]), place))) == ([], True)


def test_a_record_file_is_not_read_as_text(save):
    with pytest.raises(DataLossError, match=r"not a text file.*TFRecord"):
        next(iter(TextLineDataset(save(DATA))))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.heavy
def test_a_length_is_never_allocated_on_trust(save):
    claims = [header(2**31 - 1), header(2**31), header(2**64 - 1), struct.pack("<QI", 2**30, 0)]
    paths = [str(save(pack(claim + bytes(100)))) for claim in claims for pack in (bytes, gzip.compress)]
    script = f"""
import resource, plait
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
for path in {paths}:
    for use in (lambda ds: next(iter(ds)), len):
        try:
            use(plait.TFRecordDataset(path))
        except plait.DataLossError as error:
            print(error.reason)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [said.count(reason) for reason in ("ends inside", "limit of 2 GiB", "length is wrong")] == [4, 8, 4]


@pytest.mark.parametrize("order", ORDERS)
def test_a_plain_file_cut_at_every_byte(save, order):
    for size in range(len(DATA)):
        path, whole = save(DATA[:size]), bisect.bisect(STARTS, size) - 1
        found, error = until_loss(ORDERS[order](TFRecordDataset(path)))
        if size in STARTS:
            assert (sorted(found), error) == (sorted(RECORDS[:whole]), None)
        else:
            assert (error.path, error.offset, error.record) == (str(path), STARTS[whole], whole)
            assert found == (RECORDS[:whole] if order == "in order" else [])


@pytest.mark.parametrize("order", ORDERS)
def test_a_plain_file_flipped_at_every_byte(save, order):
    for place in range(len(DATA)):
        path, bad = save(flipped(DATA, place)), bisect.bisect(STARTS, place) - 1
        found, error = until_loss(ORDERS[order](TFRecordDataset(path)))
        assert (error.path, error.offset, error.record) == (str(path), STARTS[bad], bad)
        assert found == RECORDS[:bad] if order == "in order" else set(found) <= set(RECORDS) - {RECORDS[bad]}


def test_skipping_loses_only_the_damaged_record(save):
    for place in range(len(DATA)):
        bad = bisect.bisect(STARTS, place) - 1
        for pack in (bytes, gzip.compress):
            assert skipping(save(pack(flipped(DATA, place)))) == (RECORDS[:bad] + RECORDS[bad + 1 :], True)
        assert skipping(save(DATA[:place])) == (RECORDS[:bad], place not in STARTS)


@pytest.mark.parametrize("compression", PACKERS)
def test_a_compressed_file_cut_at_every_byte(save, compression):
    packed = PACKERS[compression](DATA)
    for size in range(1, len(packed)):
        path = save(packed[:size])
        whole = bisect.bisect(STARTS, len(zlib.decompressobj(47).decompress(packed[:size]))) - 1
        found, error = until_loss(TFRecordDataset(path))
        assert (found, error.offset, error.record) == (RECORDS[:whole], STARTS[whole], whole), size
        assert until_loss(TFRecordDataset(path).shuffle())[1].record == whole
        # zlib's first byte alone is the letter x, and a file of text is refused even when skipping.
        assert packed[:size] == b"x" or skipping(path) == (RECORDS[:whole], True)


@pytest.mark.parametrize("compression", PACKERS)
def test_a_compressed_file_flipped_at_every_byte(save, compression):
    packed = PACKERS[compression](DATA)
    for place in range(len(packed)):
        path = save(flipped(packed, place))
        try:
            # Nothing checks a gzip header's time stamp, or the padding after the last block.
            harmless = zlib.decompress(path.read_bytes(), 47) == DATA
        except zlib.error:
            harmless = False
        found, error = until_loss(TFRecordDataset(path))
        assert (found == RECORDS[: len(found)], error is None) == (True, harmless), place
        assert (until_loss(TFRecordDataset(path).shuffle())[1] is None) == harmless
        left, warned = skipping(path)
        assert (set(found) <= set(left) <= set(RECORDS), warned) == (True, not harmless), place


def test_a_bad_record_between_good_ones_and_then_another_file(save):
    paths = [save(flipped(framed([b"one", b"bad", b"two"]), 19 + 13)), save(framed([b"three"]))]
    with pytest.warns(UserWarning, match=f"Skipped 1 damaged record.*{paths[0]}"):
        assert read(paths, on_error="skip") == [b"one", b"two", b"three"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert list(TFRecordDataset(paths).ignore_errors()) == [b"one", b"two", b"three"]


def test_skipping_warns_again_from_the_cache_and_does_not_hide_damage_from_others(save):
    path = save(flipped(DATA, 3))
    assert skipping(path) == skipping(path) == (RECORDS[1:], True)
    assert until_loss(TFRecordDataset(path).shuffle())[1].record == 0


def test_resuming_in_a_file_that_cannot_be_indexed_loses_nothing(save):
    paths = [save(DATA[:-3]), save(DATA[:-3]), save(DATA)]
    expected = RECORDS[:3] * 2 + RECORDS
    for taken in range(len(expected)):
        first, second = (iter(TFRecordDataset(paths).ignore_errors()) for _ in range(2))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            before = list(itertools.islice(first, taken))
            second.load_state_dict(first.state_dict())
            assert before + list(second) == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_verify_gives_sound_records_and_damage_in_order(save, cache_dir, pack):
    (source,) = find_files(save(pack(flipped(DATA, STARTS[1] + 2) + DATA[:5])))
    found = [
        part[:3] if isinstance(part, Damage) else (part.place(0)[1], ByteColumn(part).rows()) for part in verify(source)
    ]
    assert found == [(0, RECORDS[:1]), (STARTS[1], 1, 16), (2, RECORDS[2:]), (len(DATA), 4, 5)]
    assert not list(cache_dir.iterdir())


def test_verify_reports_a_broken_stream_and_a_foreign_file(save):
    (source,) = find_files(save(gzip.compress(DATA)[:-3]))
    assert list(verify(source))[-1] == Damage(len(DATA), 4, 0, "the GZIP stream is cut short")
    (damage,) = verify(*find_files(save(b"<html>Forbidden</html>")))
    assert "HTML page" in damage.reason
