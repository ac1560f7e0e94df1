"""`ArrayRecordDataset`."""

import pickle

import numpy as np
import pytest
from servers import Faulty
from support import values, write_records

from plait import ArrayRecordDataset, DataLossError
from plait.io import serialize_example
from plait.testing import check_resume

library = pytest.importorskip("array_record.python.array_record_module")
SIZES = pytest.mark.parametrize("size", [1, 4, 100])


def write(path, records, size=1, options=""):
    writer = library.ArrayRecordWriter(str(path), f"group_size:{size}{options}")
    for record in records:
        writer.write(record)
    writer.close()
    return path


def shards(folder, size, counts=(230, 0, 101)):
    """Writes files with so many records, and gives all the records."""
    parts = [[b"%d/%d" % (file, n) * (n != 5) for n in range(count)] for file, count in enumerate(counts)]
    for file, part in enumerate(parts):
        write(folder / f"{file}.array_record", part, size)
    return [record for part in parts for record in part]


def test_real_files_read_as_the_library_reads_them(real):
    folder = real / "formats/array_record"
    wanted = [record for path in sorted(folder.iterdir()) for record in library.ArrayRecordReader(str(path)).read_all()]
    assert wanted
    assert list(ArrayRecordDataset(folder)) == wanted
    dataset = ArrayRecordDataset(folder / "digits.array_record@2")
    assert [dataset[at] for at in reversed(range(len(dataset)))] == wanted[::-1]


@SIZES
def test_records_come_in_order_and_by_position(tmp_path, size):
    wanted, order = shards(tmp_path, size), np.random.default_rng(0).integers(331, size=400)
    dataset = ArrayRecordDataset(tmp_path)
    assert (len(dataset), list(dataset)) == (331, wanted)
    assert list(dataset.select(order)) == [wanted[at] for at in order]
    assert list(pickle.loads(pickle.dumps(dataset))) == wanted


@pytest.mark.parametrize("sizes", [(1, 100), (100, 4), (4, 1)])
def test_files_may_differ_in_group_size(tmp_path, sizes):
    records = [serialize_example({"n": n}) for n in range(300)]
    paths = [write(tmp_path / str(at), records[150 * at :][:150], size) for at, size in enumerate(sizes)]
    for use in (lambda ds: ds, lambda ds: ds.shuffle(20, blocks=True), lambda ds: ds.shuffle()):
        assert sorted(row["n"] for row in values(use(ArrayRecordDataset(paths).parse()))) == [*range(300)]


def test_files_with_no_records_give_none(tmp_path):
    dataset = ArrayRecordDataset(write(tmp_path / "none", [], 100))
    assert list(dataset) == list(dataset.shuffle(4, blocks=True)) == []


@SIZES
def test_a_shuffle_by_blocks_keeps_chunks_together_and_makes_no_copy(tmp_path, cache_dir, size):
    write(tmp_path / "data", [b"%d" % n for n in range(800)], size)
    found = np.array(list(map(int, ArrayRecordDataset(tmp_path).shuffle(2 * size, seed=0, blocks=True))))
    assert sorted(found) == [*range(800)] != found.tolist()
    assert {len(set(window // size)) for window in found.reshape(-1, 2 * size)} == {2}
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]


@SIZES
def test_it_resumes_from_every_position(tmp_path, size):
    shards(tmp_path, size, (120, 0, 30))
    check_resume(lambda: ArrayRecordDataset(tmp_path).batch(35))
    check_resume(lambda: ArrayRecordDataset(tmp_path).shuffle(seed=0).batch(35))
    check_resume(lambda: ArrayRecordDataset(tmp_path).shuffle(20, seed=0, blocks=True).batch(35).prefetch())


def telling_places(data):
    """The bytes that are not padding, and some of those that are."""
    return sorted({*np.flatnonzero(np.frombuffer(data, np.uint8)).tolist(), *range(0, len(data), 4096), len(data) - 1})


@pytest.mark.parametrize("size", [1, 100])
def test_a_cut_file_is_an_error(tmp_path, size):
    whole = write(tmp_path / "data", [b"one", b"two", b"three"], size).read_bytes()
    for cut in telling_places(whole):
        (tmp_path / "cut").write_bytes(whole[:cut])
        with pytest.raises(DataLossError, match="/cut"):
            list(ArrayRecordDataset(tmp_path / "cut"))


@pytest.mark.parametrize("size", [1, 100])
def test_a_flipped_byte_never_changes_the_records(tmp_path, size):
    records = [b"one", b"two", b"three"]
    whole, refused = write(tmp_path / "data", records, size, ",uncompressed").read_bytes(), set()
    for at in telling_places(whole):
        (path := tmp_path / "flipped").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            found = list(ArrayRecordDataset(path))
        except DataLossError as error:
            refused.add((at, error.path))
        else:
            assert found == records, at
    assert {(whole.index(record), str(path)) for record in records} <= refused


@SIZES
def test_damage_costs_only_its_own_chunk(tmp_path, size):
    records = [b"record %03d" % n for n in range(300)]
    path = write(tmp_path / "data", records, size, ",uncompressed")
    path.write_bytes(path.read_bytes().replace(b"record 150", b"RECORD 150"))
    wanted = [record for n, record in enumerate(records) if n // size != 150 // size]
    for use in (lambda ds: ds, lambda ds: ds.shuffle(10, blocks=True)):
        with pytest.warns(UserWarning, match="damaged"):
            assert sorted(use(ArrayRecordDataset(path)).ignore_errors(log_warning=True)) == wanted


def test_another_format_is_named(tmp_path):
    with pytest.raises(DataLossError, match="not an ArrayRecord file"):
        list(ArrayRecordDataset(write_records(tmp_path / "data", [b"abc"])))


@SIZES
def test_a_url_is_fetched_once(tmp_path, size):
    wanted = shards(tmp_path, size)
    with Faulty() as server:
        urls = [server.put(path.name, path.read_bytes()) for path in sorted(tmp_path.iterdir())]
        dataset = ArrayRecordDataset(urls)
        server.faults.extend([503, "short"])
        assert list(dataset) == wanted
        server.log.clear()
        assert sorted(ArrayRecordDataset(urls).shuffle(10, blocks=True)) == sorted(wanted)
        assert sum(size for method, _, size in server.log if method == "GET") < 1000
