"""Indexes and inflated copies in the cache folder, and files and disks that fail."""

import contextlib
import errno
import gzip
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tracemalloc

import numpy as np
import pytest
from framing import flipped, framed, until_loss
from support import values

from plait import TarDataset, TFRecordDataset, TokenDataset, _native
from plait._formats.tfrecord import indexing
from plait._storage import cache_folder, entry_bytes, index_file, opening

RECORDS = [b"one", b"", b"three"]
GOLDEN = bytes.fromhex(
    "504c414954494458010000006a2c1dfe"  # magic, version, checksum
    "0300000000000000 3800000000000000 0000000000000000 0000000000000000"  # records, size, damaged places, inflated
    "0000000000000000 1300000000000000 2300000000000000 3800000000000000"  # offsets
)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits, signals or locks")
either = pytest.mark.parametrize("pack", [bytes, gzip.compress])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(framed(RECORDS))
    return tmp_path / "data"


@pytest.fixture
def builds(monkeypatch):
    """The names of the files that have been indexed."""
    names, build = [], indexing._Opener.build
    monkeypatch.setattr(
        indexing._Opener, "build", lambda self, file: names.append(self.source.name) or build(self, file)
    )
    return names


@pytest.fixture(params=["mapped", "unmapped"])
def mapping(request, monkeypatch):
    if request.param == "unmapped":
        monkeypatch.setattr(cache_folder, "memory_bytes", lambda: 0)
        monkeypatch.setattr("plait._formats.tfrecord.reading.MOST_MAPPED_BYTES", 0)
    return request.param


def large(letter=b"a"):
    return [b"%05d" % number + letter * 995 for number in range(4000)]


def joined(records):
    return b"".join(map(_native.frame, records))


def kinds():
    return sorted(entry.kind for entry in cache_folder.entries())


def python(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, **options)


def test_the_stored_form_is_frozen(path, cache_dir, builds):
    assert len(TFRecordDataset(path)) == 3
    (stored,) = cache_dir.glob("*/*.index")
    assert stored.read_bytes() == GOLDEN
    index = index_file.decode(np.frombuffer(GOLDEN, np.uint8))
    assert (index.offsets.tolist(), index.size, index.damaged, index.inflated) == ([0, 19, 35, 56], 56, 0, False)


@either
def test_an_index_is_built_when_first_needed_and_then_kept(path, builds, pack):
    path.write_bytes(pack(framed(RECORDS)))
    ds = TFRecordDataset(path)
    assert [row for batch in ds.batch(2).prefetch() for row in batch] == RECORDS
    assert not builds
    assert ds[2] == TFRecordDataset(path)[2] == b"three"
    assert builds == [str(path)]
    assert os.listdir(path.parent) == ["data"]


@either
def test_a_changed_file_is_indexed_again_and_its_old_entries_go(path, pack):
    path.write_bytes(pack(framed(RECORDS)))
    assert list(TFRecordDataset(path)) == RECORDS
    before, entries = path.stat(), kinds()
    # The same size and modification time, as a copy that keeps times would leave.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(pack(framed(RECORDS[::-1])))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(TFRecordDataset(path)) == RECORDS[::-1]
    assert kinds() == entries


def test_an_index_cut_or_flipped_at_any_byte_is_rebuilt(path, cache_dir, builds):
    len(TFRecordDataset(path))
    (stored,) = cache_dir.glob("*/*.index")
    for place in range(len(GOLDEN)):
        for damaged in (GOLDEN[:place], flipped(GOLDEN, place)):
            stored.write_bytes(damaged)
            assert list(TFRecordDataset(path)) == RECORDS
            assert stored.read_bytes() == GOLDEN


@pytest.mark.parametrize("offsets", [[0, 19, 2**63, 56], [0, 35, 19, 56], [0, 20, 35, 56]])
def test_a_sound_index_of_the_wrong_offsets_is_an_error(path, cache_dir, offsets):
    len(TFRecordDataset(path))
    index_file.store(str(*cache_dir.glob("*/*.index")), index_file.Index(np.array(offsets, np.uint64), 56))
    assert until_loss(TFRecordDataset(path).shuffle())[1] is not None


def written_as(kind, folder, files, count):
    """A function that opens so many files of so many records."""
    folder.mkdir()
    first = folder / "0.bin"
    if kind == "records":
        first.write_bytes(framed([b"x"]) * count)
    elif kind == "tokens":
        np.tile(np.uint16([7, 0]), count).tofile(first)
    else:
        with tarfile.open(first, "w", format=tarfile.USTAR_FORMAT) as shard:
            for number in range(count):
                shard.addfile(tarfile.TarInfo(f"{number}.txt"))
    for number in range(1, files):
        shutil.copy(first, folder / f"{number}.bin")
    reader = {"records": TFRecordDataset, "tars": TarDataset}.get(kind)
    return lambda: reader(folder / "*") if reader else TokenDataset(folder, dtype=np.uint16, eos=0)


@pytest.mark.skipif(sys.platform == "win32", reason="nothing is mapped there")
@pytest.mark.parametrize(("kind", "count"), [("records", 20_000), ("tokens", 20_000), ("tars", 2000)])
def test_indexes_are_mapped_once_a_process_holds_enough(tmp_path, cache_dir, monkeypatch, kind, count):
    make = written_as(kind, tmp_path / "data", 8, count)
    wanted = values(make().shuffle(seed=0).take(50))
    monkeypatch.setattr(entry_bytes, "MOST_READ_BYTES", 0)
    tracemalloc.start()
    try:
        assert values((ds := make()).shuffle(seed=0).take(50)) == wanted
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(ds) == 8 * count
    assert held < sum(index.stat().st_size for index in cache_dir.rglob("*.index")) / 5


def test_a_mapped_index_is_verified(path, cache_dir, monkeypatch):
    monkeypatch.setattr(entry_bytes, "MOST_READ_BYTES", 0)
    path.write_bytes(framed(RECORDS * 400))
    len(TFRecordDataset(path))
    (index,) = cache_dir.glob("*/*.index")
    index.write_bytes(flipped(index.read_bytes(), 5000))
    assert list(TFRecordDataset(path).select(range(1200))) == RECORDS * 400


@pytest.mark.parametrize("harm", [os.unlink, lambda copy: os.truncate(copy, 20)])
def test_a_lost_or_cut_copy_is_made_again(path, cache_dir, harm):
    path.write_bytes(gzip.compress(framed(RECORDS)))
    len(TFRecordDataset(path))
    harm(*cache_dir.glob("*/*.inflated"))
    assert list(TFRecordDataset(path)) == RECORDS


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_indexing_needs_little_more_memory_than_the_index(path, on_error, monkeypatch):
    monkeypatch.setattr("plait._formats.tfrecord.verify._LOT_BYTES", 1 << 20)
    count = 1_000_000
    path.write_bytes(framed([b""]) * count)
    tracemalloc.start()
    try:
        assert len(TFRecordDataset(path, on_error=on_error)) == count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 8 * count < peak < 1.4 * 8 * count


@either
def test_progress_counts_each_byte_once(path, monkeypatch, pack):
    amounts, totals = [], []
    monkeypatch.setattr(
        opening, "progress", lambda _, total: totals.append(total) or contextlib.nullcontext(amounts.append)
    )
    path.write_bytes(pack(joined(large())))
    for _ in range(2):
        len(TFRecordDataset(path))
    assert totals == [sum(amounts)] == [path.stat().st_size]


def test_records_are_the_same_mapped_or_not(path, mapping):
    records = large()
    path.write_bytes(joined(records))
    ds = TFRecordDataset(path)
    assert list(iter(ds)) == sorted(ds.shuffle()) == sorted(ds.shuffle(100)) == records


@posix
@pytest.mark.parametrize("way", ["in order", "compressed", "shuffled"])
@pytest.mark.parametrize("change", ["cut", "cut between records", "replaced", "deleted"])
def test_a_file_that_changes_while_it_is_read(path, mapping, way, change):
    records = large()
    path.write_bytes(gzip.compress(joined(records), 0) if way == "compressed" else joined(records))
    ds = TFRecordDataset(path)
    reader = iter(ds.shuffle() if way == "shuffled" else ds)
    first = next(reader)
    if change == "replaced":
        path.with_name("new").write_bytes(joined(large(b"b")))
        path.with_name("new").replace(path)
    elif change == "deleted":
        path.unlink()
    else:
        os.truncate(path, 1016 * 3072 + 100 * (change == "cut"))
    rest, error = until_loss(reader)
    if change.startswith("cut"):
        assert error.path == str(path)
        assert {first, *rest} < set(records)
    else:
        assert (sorted([first, *rest]), error) == (records, None)


def test_a_file_deleted_before_its_turn_is_an_error(path):
    other = path.with_name("other")
    other.write_bytes(framed(RECORDS))
    reader = iter(TFRecordDataset([path, other]))
    other.unlink()
    assert [next(reader) for _ in RECORDS] == RECORDS
    with pytest.raises(FileNotFoundError, match="other"):
        next(reader)


@either
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_read_only_data_folder_and_a_cache_that_cannot_be_written(path, monkeypatch, pack, on_error):
    path.write_bytes(pack(framed(RECORDS)))
    # No folder can be made inside a file, even by root.
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(path / "cache"))
    path.parent.chmod(0o555)
    try:
        assert sorted(TFRecordDataset(path, on_error=on_error).shuffle()) == sorted(RECORDS)
        assert os.listdir(path.parent) == ["data"]
    finally:
        path.parent.chmod(0o755)


@posix
def test_a_full_disk(path, cache_dir):
    import resource

    packed = path.with_name("packed")
    path.write_bytes(joined(large()))
    packed.write_bytes(gzip.compress(joined(large())))
    # Python ignores SIGXFSZ, so a write past this limit fails as it does on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        count = len(TFRecordDataset(path))
        with pytest.raises(OSError, match=r"Cannot write a plain copy of .*packed.*PLAIT_CACHE_DIR") as caught:
            len(TFRecordDataset(packed))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (count, caught.value.errno, kinds()) == (4000, errno.EFBIG, [])
    assert len(TFRecordDataset(packed)) == 4000


@posix
@pytest.mark.parametrize("renames", [0, 1])
@pytest.mark.heavy
def test_being_killed_while_indexing_leaves_nothing_that_is_trusted(path, renames):
    path.write_bytes(gzip.compress(framed(RECORDS)))
    script = f"""
import os, plait
steps = [os.replace] * {renames} + [lambda *paths: os.kill(os.getpid(), 9)]
os.replace = lambda *paths: steps.pop(0)(*paths)
len(plait.TFRecordDataset({str(path)!r}))
"""
    assert python(script).returncode == -signal.SIGKILL
    assert "partial" in kinds()
    assert list(TFRecordDataset(path)) == RECORDS
    assert kinds() == ["index", "inflated"]


@posix
@pytest.mark.heavy
def test_processes_that_start_together_build_each_index_once(tmp_path):
    for shard in range(12):
        (tmp_path / f"{shard:02d}").write_bytes(gzip.compress(framed([b"%d" % shard] * 5)))
    script = f"""
import os, time, plait
from plait._formats.tfrecord.indexing import _Opener
def build(self, file, build=_Opener.build):
    os.write(1, os.path.basename(self.source.name).encode() + b" ")
    time.sleep(0.02)
    return build(self, file)
_Opener.build = build
children = []
for _ in range(4):
    if not (child := os.fork()):
        os._exit(len(set(plait.TFRecordDataset({str(tmp_path)!r}).shuffle())))
    children.append(child)
assert [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children] == [12] * 4
"""
    assert sorted(python(script, check=True).stdout.split()) == [f"{shard:02d}" for shard in range(12)]


@posix
@pytest.mark.heavy
def test_thousands_of_shards_under_a_low_descriptor_limit(tmp_path, mapping):
    import resource

    records = [b"%04d" % shard for shard in range(2000)]
    for record in records:
        (tmp_path / record.decode()).write_bytes(_native.frame(record))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
    try:
        ds = TFRecordDataset(tmp_path)
        assert list(iter(ds)) == sorted(ds.shuffle()) == records
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("writable", [True, False])
def test_a_gzip_bomb_is_refused(path, monkeypatch, on_error, writable):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "3MB")
    if not writable:
        monkeypatch.setenv("PLAIT_CACHE_DIR", str(path / "cache"))
    path.write_bytes(gzip.compress(framed([b""]) * 2**16) * 1000)
    with pytest.raises(ValueError, match=r"data needs a plain local copy.*3 MB.*PLAIT_CACHE_SIZE"):
        len(TFRecordDataset(path, on_error=on_error))
    assert not kinds()
    assert next(iter(TFRecordDataset(path))) == b""


def test_the_stalest_copies_make_room(tmp_path, monkeypatch, builds):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "2.5kB")
    for name in "abc":
        (tmp_path / name).write_bytes(gzip.compress(framed([name.encode() * 984])))
    kept = TFRecordDataset(tmp_path / "b")
    len(TFRecordDataset(tmp_path / "a")), len(kept)
    for entry in cache_folder.entries():
        os.utime(entry.path, (1, 1))
    for name in "aca":
        len(TFRecordDataset(tmp_path / name))
    assert list(map(os.path.basename, builds)) == ["a", "b", "c"]
    assert [entry.size for entry in cache_folder.entries() if entry.kind == "inflated"] == [1000, 1000]
    assert kept[0] == b"b" * 984
    with pytest.raises(ValueError, match="PLAIT_CACHE_SIZE"):
        len(TFRecordDataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("12", 12), ("1.5kb", 1500), ("2 GiB", 2**31), ("3T", 3 * 10**12)]
)
def test_sizes(monkeypatch, text, size):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", text)
    assert cache_folder.limit() == size
    assert cache_folder.block_limit() <= size
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "-" + text)
    with pytest.raises(ValueError, match="PLAIT_CACHE_SIZE must be a size"):
        cache_folder.limit()


@posix
def test_clearing_removes_only_plaits_own_files(path, cache_dir):
    path.write_bytes(gzip.compress(framed(RECORDS)))
    ds = TFRecordDataset(path)
    len(ds)
    (own,) = cache_dir.iterdir()
    outside = path.with_name("0" * 24 + ".index")
    foreign = [cache_dir / "notes.index", own / "notes.txt", own / ("1" * 24 + ".jpg"), outside]
    for file in foreign:
        file.write_text("mine")
    (cache_dir / ("0" * 24)).symlink_to(path.parent)
    assert sorted(entry.kind for entry in cache_folder.clear()) == ["index", "inflated"]
    assert all(file.exists() for file in foreign)
    assert (kinds(), list(ds)) == ([], RECORDS)
