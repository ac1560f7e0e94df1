"""Record files behind URLs: on a faulty web server, and on a real S3 server behind a faulty proxy."""

import gc
import gzip
import io
import itertools
import json
import os
import pickle
import random
import re
import shutil
import subprocess
import sys
import threading
import time
import traceback
import uuid
import warnings
import weakref
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
import tfds_folders
from framing import flipped, until_loss
from PIL import Image
from support import messages, write_tar

from plait import DataLossError, Dataset, FolderDataset, ParquetDataset, TarDataset, TFRecordDataset, _native
from plait._formats.tfrecord.verify import Damage, verify
from plait._storage import cache_folder, fsspec_stores, remote, urls, whole_files
from plait._storage.data_file import find_files
from plait.io import list_classes, serialize_example
from plait.testing import check_resume

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning")]


def rows(count, size=200, start=0):
    return [b"%07d" % number + random.Random(number).randbytes(size - 7) for number in range(start, start + count)]


def framed(records):
    return b"".join(map(_native.frame, records))


@pytest.fixture(autouse=True)
def _settings(monkeypatch):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    for name, value in servers.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    if not shutil.which("weed"):
        reason = "SeaweedFS's `weed` is not on PATH; conda-forge has it as seaweedfs"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in servers.ENVIRONMENT.items():
            patch.setenv(name, value)
        with servers.seaweed(tmp_path_factory.mktemp("seaweed"), "data") as port:
            yield port


@pytest.fixture(scope="module")
def _proxy(s3_port):
    with servers.Faulty(s3_port) as proxy:
        yield proxy


class Store:
    """A place to put objects, and the faulty server that plait reads them through."""

    def __init__(self, server, root, options, put, remove):
        self.server, self.root, self.options, self._put, self.remove = server, root, options, put, remove

    def put(self, name, data):
        self._put(name, data)
        return f"{self.root}/{name}"

    def read(self, name, **arguments):
        ds = TFRecordDataset(f"{self.root}/{name}", storage_options=self.options, **arguments)
        self.server.log.clear()
        return ds

    def indexed(self, name):
        ds = self.read(name)
        len(ds)
        self.server.log.clear()
        return ds


@pytest.fixture
def web():
    with servers.Faulty() as server:
        root = f"http://{servers.HOST}:{server.port}"
        yield Store(server, root, {}, server.put, lambda name: server.objects.pop(f"/{name}"))


@pytest.fixture
def s3(s3_port, _proxy):
    import s3fs

    fs, root = s3fs.S3FileSystem(**servers.s3_options(s3_port)), f"s3://data/{uuid.uuid4().hex}"
    _proxy.faults.clear()
    options = servers.s3_options(_proxy.port)
    return Store(
        _proxy, root, options, lambda name, data: fs.pipe(f"{root}/{name}", data), lambda name: fs.rm(f"{root}/{name}")
    )


@pytest.fixture(params=["web", "s3"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def shards(store, tmp_path, monkeypatch):
    """Three objects of 2,000 records, too large for the block cache, and the same as a local dataset."""
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "1MB")
    for shard in range(3):
        data = framed(rows(2000, start=2000 * shard))
        store.put(f"part-{shard}", data)
        (tmp_path / f"part-{shard}").write_bytes(data)
    return TFRecordDataset(tmp_path / "part-*")


SHARDS_BYTES = 6000 * 216


def test_patterns_folders_shards_and_lists(store):
    names = [f"set/a-{shard:05d}-of-00003" for shard in range(3)]
    for shard in (2, 0, 1):
        store.put(names[shard], framed([b"%d" % shard]))
    store.put("set/_SUCCESS", b"")
    store.put("set/.hidden", b"junk")
    for name in ("set/a-*", "set/*", "set/", "set/a@3", "set/a-0000[012]-of-00003"):
        assert list(store.read(name)) == [b"0", b"1", b"2"], name
    urls = [f"{store.root}/{names[shard]}" for shard in (2, 0)]
    assert list(TFRecordDataset(urls, storage_options=store.options)) == [b"2", b"0"]
    assert list(TFRecordDataset(Dataset.from_tensor_slices(urls), storage_options=store.options)) == [b"2", b"0"]
    for name in ("set/b-*", "set/b", "set/a@4"):
        with pytest.raises(FileNotFoundError, match=store.root):
            store.read(name)


def test_list_files_gives_urls_that_can_be_read(store, monkeypatch):
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "s3", store.options)
    urls = [store.put(f"set/{name}", framed([name.encode()])) for name in "ab"]
    names = Dataset.list_files(f"{store.root}/set/*", shuffle=False)
    assert list(names) == [url.encode() for url in urls]
    assert list(TFRecordDataset(names)) == [b"a", b"b"]


def test_keys_with_spaces_accents_and_brackets(s3):
    s3.put("v[1]/é x.rec", framed([b"one"]))
    s3.put("v[1]/deeper/y.rec", framed([b"two"]))
    for name in ("v[1]/é x.rec", "v[1]/*.rec", "v[1]"):
        assert list(s3.read(name)) == [b"one"]


@pytest.mark.parametrize("failing", range(3))
def test_a_listing_that_fails_loses_no_folder(s3, failing):
    for name in "ab":
        s3.put(f"{name}/part", framed([name.encode()]))
    s3.server.faults.extend([None] * failing + [503])
    assert list(s3.read("*/*")) == [b"a", b"b"]
    s3.server.faults.extend([None] * failing + [403])
    with pytest.raises(PermissionError):
        s3.read("*/*")


@pytest.mark.parametrize("pattern", ["*", "*/*", "**", "**/x*", "a/**/*1", "?/x[12]", "a/b", ".*", "*/b/**"])
def test_patterns_match_as_they_do_on_a_disk(tmp_path, pattern):
    import fsspec

    root = f"memory://{uuid.uuid4().hex}"
    for name in ("x1", ".x", "a/x1", "a/y1", "a/b/x2", "a/b/c/x1", "a/_SUCCESS", "d/x3", ".git/x1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(framed([name.encode()]))
        fsspec.filesystem("memory").pipe(f"{root}/{name}", framed([name.encode()]))
    assert list(TFRecordDataset(f"{root}/{pattern}")) == list(TFRecordDataset(tmp_path / pattern))


def test_one_signature_serves_many_ranges_until_it_is_refused(s3, monkeypatch):
    from aiobotocore.signers import AioRequestSigner

    data, signed, sign = np.random.default_rng(0).bytes(1000), [], AioRequestSigner.sign
    address = remote.Address(s3.put("a b+é", data), s3.options)
    info = address.stat()
    monkeypatch.setattr(AioRequestSigner, "sign", lambda *given, **more: signed.append(1) or sign(*given, **more))
    for start in range(0, 1000, 100):
        assert address.read(info, start, start + 50) == data[start : start + 50]
    assert len(signed) == 1
    s3.server.faults.append(403)
    assert (address.read(info, 5, 9), len(signed)) == (data[5:9], 2)
    s3.put("a b+é", data[::-1])
    with pytest.raises(DataLossError, match="replaced"):
        address.read(info, 0, 10)


def test_worker_processes_read_remote_records(s3):
    s3.put("a", framed(rows(200)))
    assert list(s3.read("a").shuffle(50).map(len, 2, processes=True)) == [200] * 200


def test_reading_in_order_takes_few_requests_and_no_index(store, shards, cache_dir):
    assert list(iter(store.read("part-*"))) == list(iter(shards))
    assert store.server.sent == SHARDS_BYTES
    assert len(store.server.log) <= 6
    assert not list(cache_dir.iterdir())


def test_empty_and_compressed_objects(store):
    records = rows(300)
    store.put("set/a", b"")
    store.put("set/b", gzip.compress(framed(records[:200])))
    store.put("set/c", framed(records[200:]))
    ds = store.read("set/*")
    assert list(iter(ds)) == records
    assert sorted(ds.shuffle(50)) == records
    assert [entry.size for entry in cache_folder.entries() if entry.kind == "inflated"] == [200 * 216]


def test_local_and_remote_files_together(store, tmp_path):
    records = rows(200)
    (tmp_path / "local").write_bytes(framed(records[:100]))
    ds = TFRecordDataset([tmp_path / "local", store.put("a", framed(records[100:]))], storage_options=store.options)
    assert sorted(ds.shuffle(30)) == list(iter(ds)) == records


def test_a_spec_is_inferred(store, monkeypatch):
    monkeypatch.setattr("plait._ops.transform.infer_spec.SURVEY_BYTES", 2000)
    store.put("a", framed([serialize_example({"n": n}) for n in range(500)]))
    assert [row["n"] for row in store.read("a").parse().prefetch()] == list(range(500))


def test_a_windowed_shuffle_fetches_each_run_once(store, shards):
    ds = store.indexed("part-*")
    for epoch in range(2):
        store.server.log.clear()
        found = [row for batch in ds.shuffle(900, seed=1).batch(64).prefetch().at_epoch(epoch) for row in batch]
        assert found == list(shards.shuffle(900, seed=1).at_epoch(epoch))
        assert store.server.sent < 1.1 * SHARDS_BYTES
        assert len(store.server.log) < 1.2 * 6000 / 30
        assert ds._node.table.held_bytes <= 10**6


def test_a_block_cache_of_two_windows_is_enough(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", str(2 * 400 * 216))
    web.put("a", framed(rows(2000)))
    assert sum(map(len, web.indexed("a").shuffle(400, seed=0).batch(50))) == 2000
    assert web.server.sent == 2000 * 216


@pytest.mark.parametrize(
    ("pipeline", "most_requests"),
    [
        (lambda ds: ds.batch(20), 40),
        (lambda ds: ds.shuffle(900, seed=0).batch(20), 220),
        (lambda ds: ds.shuffle(900, seed=0).repeat(2).batch(70), 440),
        (lambda ds: ds.shuffle(900, seed=0).batch(80).distribute(8, 3), 220),
        (lambda ds: ds.batch(80).distribute(8, 3), 40),
        (lambda ds: ds.shard(4, 1).batch(20), 40),
        (lambda ds: Dataset.zip(Dataset.range(7000), ds, lead=0).map(lambda _, row: row).batch(20), 60),
    ],
)
def test_resuming_makes_no_request_per_record(web, tmp_path, monkeypatch, pipeline, most_requests):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "1MB")
    data = framed(rows(6000))
    web.put("a", data)
    (tmp_path / "a").write_bytes(data)
    local = iter(pipeline(TFRecordDataset(tmp_path / "a")))
    assert len(list(itertools.islice(local, 7))) == 7
    resumed = iter(pipeline(web.indexed("a")))
    resumed.load_state_dict(local.state_dict())
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in local]
    assert len(web.server.log) <= most_requests


def test_a_rank_fetches_only_its_slices_where_they_are_far_apart(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "4MB")
    records = rows(512, 20_000)
    web.put("a", framed(records))
    found = [row for batch in web.indexed("a").batch(64).distribute(8, 2) for row in batch]
    assert found == [row for number, row in enumerate(records) if number % 64 // 8 == 2]
    assert web.server.sent == 64 * 20_016


def test_a_full_shuffle_says_what_it_costs(web, monkeypatch):
    records = rows(2000)
    web.put("a", framed(records))
    with pytest.warns(UserWarning, match=r"432 kB.*stays in memory.*buffer_size.*cache\(\)"):
        shuffled = web.indexed("a").shuffle()
    assert sorted(shuffled) == sorted(shuffled) == records
    assert len(web.server.log) == 1
    assert sorted(web.read("a").cache().shuffle()) == records
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "100kB")
    with pytest.warns(UserWarning, match=r"one request for each record.*buffer_size.*cache\(\)"):
        shuffled = web.read("a").shuffle()
    assert len(set(shuffled.take(50)) & set(records)) == 50


def test_other_scattered_reads_warn_once(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "100kB")
    monkeypatch.setattr("plait._storage.remote_costs._MANY_REQUESTS", 10)
    records, picks = rows(200, 20_000), random.Random(0).sample(range(200), 30)
    web.put("a", framed(records))
    with pytest.warns(UserWarning, match="scattered") as caught:
        assert list(web.read("a").select(picks)) == [records[pick] for pick in picks]
    assert len(messages(caught)) == 1


def requests_of_an_epoch(web, buffer_size):
    """It reads an object of its own, since the requests of a pipeline that was left may still be arriving."""
    web.put("whole", framed(rows(6000)))
    assert sum(map(len, web.indexed("whole").shuffle(buffer_size).batch(50))) == 6000
    return sum(path == "/whole" for _, path, _ in web.server.log)


def test_short_runs_warn_once_with_a_buffer_size_that_mends_them(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "2MB")
    monkeypatch.setattr("plait._storage.remote_costs.REQUEST_BYTES", 40 * 216)
    web.put("a", framed(rows(6000)))
    with pytest.warns(UserWarning, match=r"a request for each 1.08 kB.*buffer_size=1_600 makes that 8.64 kB") as caught:
        assert len(list(web.indexed("a").shuffle(25).batch(50).take(5))) == 5
    assert len(messages(caught)) == 1
    # One run may wrap round from the end of the data to its start.
    assert requests_of_an_epoch(web, 1600) <= 6000 / 40 + 1


def test_short_runs_of_little_data_warn_with_a_cache_size_that_holds_it(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "1MB")
    web.put("a", framed(rows(6000)))
    with pytest.warns(UserWarning, match="PLAIT_BLOCK_CACHE_SIZE to 3MB"):
        next(iter(web.indexed("a").shuffle(25)))
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "3MB")
    assert requests_of_an_epoch(web, 25) < 10


def test_a_read_of_many_small_windows_may_be_larger_than_the_block_cache(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "100kB")
    records = rows(2000)
    web.put("a", framed(records))
    assert sorted(row for batch in web.indexed("a").shuffle(100).batch(1000) for row in batch) == records
    assert web.server.sent < 1.1 * 2000 * 216


def test_a_window_larger_than_the_block_cache_is_refused(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "100kB")
    web.put("a", framed(rows(2000)))
    with pytest.raises(ValueError, match=r"Lower buffer_size, or raise PLAIT_BLOCK_CACHE_SIZE"):
        next(iter(web.read("a").shuffle(500)))


def test_an_index_is_one_pass_and_is_shared_until_the_object_changes(store):
    store.put("a", framed(rows(100)))
    assert len(store.read("a")) == 100
    assert store.server.sent == 21600
    assert len(store.read("a")) == 100
    assert not store.server.log
    store.put("a", framed(rows(50, 416)))
    assert len(store.read("a")) == 50


def test_signatures_do_not_part_indexes_but_other_parameters_do(web):
    web.put("a", framed(rows(100)))
    for query, reads in [("id=1&X-Amz-Signature=one", True), ("id=1&X-Amz-Signature=two", False), ("id=2", True)]:
        assert len(web.read(f"a?{query}")) == 100
        assert bool(web.server.log) == reads


@pytest.mark.parametrize("fault", [429, 500, 502, 503, "reset", "short"])
def test_passing_faults_are_retried(store, fault):
    records = rows(300)
    store.put("a", framed(records))
    store.server.faults.extend([fault] * 2)
    ds = store.read("a")
    for read, expected in [(lambda: list(iter(ds)), records), (ds.__len__, 300), (lambda: ds[7], records[7])]:
        store.server.faults.extend([fault] * 2)
        assert read() == expected
        assert not store.server.faults


def test_timeouts_are_retried(store, monkeypatch):
    monkeypatch.setattr(fsspec_stores, "READ_SECONDS", 0.3)
    if store.options:
        store.options["config_kwargs"] = {"read_timeout": 0.3}
    store.put("a", framed([b"one"]))
    ds = store.read("a")
    store.server.faults.append("stall")
    assert list(iter(ds)) == [b"one"]
    assert len(store.server.log) >= 2


def test_replies_with_less_than_was_asked_for_are_completed(web):
    records = rows(100)
    web.put("a", framed(records))
    ds = web.read("a")
    web.server.faults.extend(["less"] * 10)
    assert list(iter(ds)) == records
    assert web.server.sent == 21600


def test_retries_are_bounded_and_back_off(store, monkeypatch):
    store.put("a", framed([b"one"]))
    ds = store.read("a")
    store.server.faults.extend([503] * 100)
    with pytest.raises(OSError, match=f"Gave up on {store.root}/a after 7 tries.*503"):
        list(iter(ds))
    assert len(store.server.log) == 7


def test_pauses_grow(monkeypatch):
    class Clock:
        now = 0.0
        monotonic = staticmethod(lambda: Clock.now)
        sleep = staticmethod(lambda seconds: setattr(Clock, "now", Clock.now + max(seconds, 1e-6)))

    def fail(store, path):
        tries.append(Clock.now)
        raise ConnectionResetError

    tries = []
    monkeypatch.setattr(remote, "time", Clock)
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 1.0)
    with pytest.raises(OSError, match="Gave up"):
        remote.Address("memory://a").call(fail)
    for number, (before, after) in enumerate(itertools.pairwise(tries)):
        assert 2**number / 2 - 0.01 <= after - before <= 2**number + 0.01


def test_a_failed_request_keeps_its_place_and_is_tried_again(web):
    records = rows(100)
    web.put("a", framed(records))
    ds = web.indexed("a").shuffle(20, seed=0).at_epoch(0)
    web.server.faults.extend([500] * 7)
    first = iter(ds)
    with pytest.raises(OSError, match="Gave up"):
        next(first)
    second = iter(ds)
    second.load_state_dict(first.state_dict())
    assert sorted(second) == records


@pytest.mark.parametrize(("status", "kind"), [(403, PermissionError), (401, PermissionError), (404, FileNotFoundError)])
def test_denied_or_missing_fails_at_once(store, status, kind):
    store.put("a", framed([b"one"]))
    ds = store.read("a")
    store.server.faults.extend([status] * 10)
    with pytest.raises(kind, match=f"{store.root}/a"):
        list(iter(ds))
    assert len(store.server.log) == 1
    with pytest.raises(kind, match=f"{store.root}/a"):
        store.read("a")


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("change", ["same size", "shorter", "removed"])
def test_an_object_that_changes_is_an_error_and_never_a_blend(store, monkeypatch, shuffled, change):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "1MB")
    records = rows(1500, 2000)
    store.put("a", framed(records))
    ds = store.read("a")
    reader = iter(ds.shuffle(100) if shuffled else ds)
    seen = [next(reader)]
    if change == "removed":
        store.remove("a")
    else:
        store.put("a", framed(rows(1500 if change == "same size" else 10, 2000, 5000)))
    with pytest.raises(FileNotFoundError if change == "removed" else DataLossError, match=f"{store.root}/a"):
        for row in reader:
            seen.append(row)
    assert set(seen) < set(records)


@pytest.mark.parametrize("lengths", [True, False])
def test_a_server_that_ignores_range(web, lengths):
    web.server.ranges, web.server.lengths = False, lengths
    records = rows(1000)
    web.put("a", framed(records))
    ds = web.read("a")
    web.server.faults.append("short")
    assert list(iter(ds)) == records
    assert sorted(ds.shuffle(100)) == sorted(ds.shuffle(100)) == records
    assert len(web.server.log) == 3


def test_a_server_that_stops_honouring_range(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "40kB")
    records = rows(300)
    web.put("a", framed(records))
    ds = web.read("a")
    web.server.ranges = False
    assert list(iter(ds)) == sorted(ds.shuffle(49)) == records


def test_without_a_version_another_process_trusts_no_index(web, monkeypatch):
    web.server.tags = False
    web.put("a", framed(rows(100)))
    assert len(web.read("a")) == 100
    web.put("a", framed(rows(50, 416)))
    monkeypatch.setattr("plait._storage.data_file._THIS_PROCESS", "another")
    assert len(web.read("a")) == 50


def test_damage_is_placed_verified_and_skipped(store):
    records = rows(5)
    url = store.put("a", flipped(framed(records), 2 * 216 + 50))
    found, error = until_loss(store.read("a"))
    assert (found, error.path, error.offset, error.record) == (records[:2], url, 432, 2)
    (source,) = find_files(url, None, store.options)
    assert [place[:3] for place in verify(source) if isinstance(place, Damage)] == [(432, 2, 216)]
    with pytest.warns(UserWarning, match="Skipped 1 damaged"):
        assert list(store.read("a", on_error="skip")) == records[:2] + records[3:]


def everything_said(error):
    said = "".join(traceback.format_exception(error)).split("\n")
    while error is not None:
        said.append(repr(error) + repr(vars(error)))
        error = error.__cause__ or error.__context__
    return "\n".join(line for line in said if not line.startswith("    "))


@pytest.mark.parametrize("fault", [400, 403, 404, 500, "reset"])
def test_credentials_in_a_url_or_options_stay_out_of_sight(web, cache_dir, fault):
    web.put("a", flipped(framed(rows(3)), 300))
    url = web.root.replace("://", "://alice:hush-1@") + "/a?X-Amz-Signature=hush-2&private=hush-3"
    ds = TFRecordDataset(url, storage_options={"headers": {"X-Key": "hush-4"}})
    said = [repr(ds), ds.explain(), repr(ds._node.files), json.dumps(iter(ds).state_dict()), str(len(ds))]
    said += [everything_said(until_loss(ds)[1]), *map(str, cache_dir.rglob("*"))]
    said += [path.read_bytes().decode("latin-1") for path in cache_dir.rglob("*.index")]
    fresh = TFRecordDataset(url)
    web.server.faults.extend([fault] * 100)
    for attempt in (lambda: list(iter(fresh)), lambda: TFRecordDataset(url)):
        with pytest.raises(OSError, match=f"{web.root}/a") as caught:
            attempt()
        said.append(everything_said(caught.value))
    assert "hush" not in "".join(said)
    assert "alice" not in "".join(said)


def test_wrong_s3_credentials_are_denied_and_not_shown(s3):
    url = s3.put("a", framed([b"one"]))
    for name in (url, url + "*"):
        with pytest.raises(PermissionError, match=url) as caught:
            TFRecordDataset(name, storage_options={**s3.options, "key": "hush-1", "secret": "hush-2"})
        assert "hush" not in everything_said(caught.value)
    with pytest.raises((ValueError, OSError), match="s3://data/a") as caught:
        TFRecordDataset("s3://hush-1:hush/hush@data/a", storage_options=s3.options)
    assert "hush" not in everything_said(caught.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:p@ss@host:8/a@3?sig=1#b", "https://host:8/a@3"),
        ("https://token@host/a", "https://host/a"),
        ("http://host:80/a@3", "http://host:80/a@3"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("s3://bucket/part-?", "s3://bucket/part-?"),
        ("abfs://box/a?sv=1&sig=2", "abfs://box/a"),
        ("simplecache::https://user:word@host/a?sig=1", "simplecache::https://host/a"),
        ("/local/a:b@c?d=e", "/local/a:b@c?d=e"),
    ],
)
def test_what_is_shown_of_a_name(url, expected):
    assert urls.shown(url) == expected


def test_a_pickled_dataset_reads_the_same_version(web):
    web.put("a", framed([b"one"]))
    node = web.indexed("a")._node
    assert list(Dataset(pickle.loads(pickle.dumps(node)))) == [b"one"]
    web.put("a", framed([b"two"]))
    assert "replaced" in str(until_loss(Dataset(pickle.loads(pickle.dumps(node))))[1])


def test_closing_stops_requests_that_hang(web):
    web.put("a", framed(rows(100)))
    for ds in (web.read("a"), web.indexed("a").shuffle(20)):
        web.server.faults.append("stall")
        reader = iter(ds.prefetch())
        waiter = threading.Thread(target=list, args=(reader,))
        waiter.start()
        while web.server.faults:
            time.sleep(0.01)
        reader.close()
        for thread in [waiter, *(thread for thread in threading.enumerate() if thread.name == "plait-fetch")]:
            thread.join(10)
            assert not thread.is_alive()


def test_exiting_with_requests_under_way_is_quiet(store):
    url = store.put("a", framed(rows(3000, 2000)))
    script = f"""
import plait
def read():
    return plait.TFRecordDataset({url!r}, storage_options={store.options})
readers = [iter(read().prefetch()), iter(read().shuffle(200).prefetch())]
print([len(next(reader)) for reader in readers])
"""
    settings = {**os.environ, "PLAIT_BLOCK_CACHE_SIZE": "2MB"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=settings, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[2000, 2000]\n", "")


def test_dropping_a_dataset_frees_its_blocks_at_once(web):
    web.put("a", framed(rows(100)))
    ds = web.indexed("a")
    table = weakref.ref(ds._node.table)
    gc.disable()
    try:
        assert len(list(ds.shuffle(20))) == 100
        del ds
        assert table() is None
    finally:
        gc.enable()


def test_threads_share_one_dataset(web, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "400kB")
    records, found = rows(1000), []
    web.put("a", framed(records))
    ds = web.read("a").shuffle(100)
    threads = [threading.Thread(target=lambda: found.append(sorted(ds))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [records] * 3


@pytest.fixture(params=["local", "memory", "s3"])
def writable(request, tmp_path):
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        return s3.root, s3.options
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}", None


def test_a_file_appears_only_when_it_is_committed(writable):
    root, options = writable
    whole_files.makedirs(f"{root}/set", options)
    name = f"{root}/set/a"
    with pytest.raises(KeyError), whole_files.create(name, options) as target:
        target.file.write(b"half")
        raise KeyError
    with whole_files.create(name, options) as target:
        target.file.write(framed(rows(50)))
        target.file.flush()
        with pytest.raises(FileNotFoundError):
            whole_files.read_bytes(name, options)
    assert whole_files.read_bytes(name, options) == framed(rows(50))
    assert sorted(TFRecordDataset(f"{root}/set", storage_options=options).shuffle(9)) == rows(50)
    for _ in range(2):
        whole_files.remove(name, options)
    with pytest.raises(FileNotFoundError):
        whole_files.read_bytes(name, options)


def test_an_upload_is_retried(s3):
    s3.server.faults.extend([503, "reset"])
    with whole_files.create(f"{s3.root}/a", s3.options) as target:
        target.file.write(b"whole")
    assert whole_files.read_bytes(f"{s3.root}/a", s3.options) == b"whole"
    assert not s3.server.faults


def test_any_file_system_notices_a_replaced_file():
    import fsspec

    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(url, framed([b"one"]))
    ds = TFRecordDataset(url)
    assert list(iter(ds)) == [b"one"]
    fsspec.filesystem("memory").pipe(url, framed([b"two"]))
    assert "replaced" in str(until_loss(ds)[1])


def test_wrong_arguments(web):
    with pytest.raises(TypeError, match="storage_options must be a dict"):
        TFRecordDataset(f"{web.root}/a", storage_options="key")
    with pytest.raises(ValueError, match="nosuchscheme"):
        TFRecordDataset("nosuchscheme://a/b")
    with pytest.raises(ValueError, match="only read"):
        whole_files.create(f"{web.root}/a")


def test_read_files_fetches_urls_and_names_a_missing_one(store, tmp_path):
    (tmp_path / "local").write_bytes(b"here")
    names = [store.put("a", b"first"), str(tmp_path / "local"), store.put("b", b""), f"{store.root}/gone"]
    ds = Dataset.from_tensor_slices(names).read_files(storage_options=store.options)
    assert list(ds.take(3).batch(3)[0]) == [b"first", b"here", b""]
    with pytest.raises(FileNotFoundError, match="gone"):
        ds[3]


def test_a_folder_in_a_bucket_is_the_same_as_on_a_disk(s3, tmp_path):
    for name in ("dog/2.jpg", "dog/deep/1.png", "cat/1.jpg", "cat/._1.jpg", "cat/Thumbs.db", ".hidden/3.jpg"):
        s3.put(f"set/{name}", name.encode())
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(name.encode())
    ds = FolderDataset(f"{s3.root}/set", storage_options=s3.options)
    assert list_classes(f"{s3.root}/set", storage_options=s3.options) == ["cat", "dog"]
    assert len(ds) == 3 and list(ds) == list(FolderDataset(tmp_path))
    check_resume(lambda: ds.shuffle().batch(2).prefetch())
    s3.remove("set/dog/2.jpg")
    with pytest.raises(FileNotFoundError, match=r"dog/2\.jpg"):
        list(ds)


def test_the_manuals_mix_of_three_formats_resumes_on_other_ranks(s3, tmp_path):
    def jpeg(shade):
        Image.fromarray(np.random.default_rng(shade).integers(0, 256, (24, 24, 3), np.uint8)).save(
            file := io.BytesIO(), "JPEG"
        )
        return file.getvalue()

    for folder in ("shards", "photos/a", "photos/b", "flowers/1.0.0"):
        (tmp_path / folder).mkdir(parents=True)
    for shard in range(2):
        fields = ({"jpg": jpeg(n), "cls": b"%d" % (100 + n)} for n in range(20 * shard, 20 * shard + 20))
        members = [(f"{n}.{field}", data) for n, sample in enumerate(fields) for field, data in sample.items()]
        write_tar(tmp_path / f"shards/{shard}.tar", members)
    for n in range(10):
        (tmp_path / f"photos/{'ab'[n % 2]}/{n}.jpg").write_bytes(jpeg(50 + n))
    examples = [{"image": jpeg(70 + n), "label": 200 + n} for n in range(15)]
    tfds_folders.write(
        tmp_path / "flowers/1.0.0", {"image": tfds_folders.picture(), "label": tfds_folders.tensor()}, train=[examples]
    )
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        s3.put(path.relative_to(tmp_path).as_posix(), path.read_bytes())

    page = (Path(__file__).parents[2] / "docs/guide/several-formats.md").read_text("utf-8")
    names = {"root": s3.root, "options": s3.options}
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.S | re.M)), names)
    make, state = names["training_batches"], json.loads(json.dumps(names["state"]))
    names["batches"].close()
    unbroken = list(itertools.islice(make(tmp_path, None, 1, 0), 3, 7))
    assert np.bincount(unbroken[0]["label"] // 100).tolist() == [6, 12, 6]
    for rank in range(3):
        with iter(make(s3.root, s3.options, 3, rank)) as resumed:
            resumed.load_state_dict(state)
            for whole, own in zip(unbroken, resumed, strict=False):
                for key in ("image", "label"):
                    np.testing.assert_array_equal(own[key], whole[key][8 * rank : 8 * rank + 8])


def in_records(folder, rows):
    (folder / "data").write_bytes(framed(rows))
    return lambda name, **options: TFRecordDataset(name, **options).shuffle(64, seed=0)


def in_tar(folder, rows):
    write_tar(folder / "data", [(f"{number}.row", row) for number, row in enumerate(rows)])
    return lambda name, **options: TarDataset(name, ["row"], **options).shuffle(64, seed=0).map(itemgetter("row"))


def in_parquet(folder, rows):
    pq.write_table(pa.table({"row": rows}), folder / "data", 8, write_statistics=False)
    return lambda name, **options: (
        ParquetDataset(name, **options).shuffle(64, seed=0, blocks=True).map(itemgetter("row"))
    )


@pytest.mark.parametrize("write", [in_records, in_tar, in_parquet])
def test_with_lanes_eight_ranks_fetch_the_data_once_and_resume_on_fewer(s3, tmp_path, monkeypatch, write):
    warnings.filterwarnings("ignore", "Shuffling these remote files takes a request")
    noise = random.Random(0)
    read = write(tmp_path, [noise.randbytes(6000) for _ in range(3_805)])
    url = s3.put("data", data := (tmp_path / "data").read_bytes())
    # It holds any rank's windows, but not the data.
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", str(len(data)))
    wanted = [batch.tolist() for batch in read(tmp_path / "data").batch(32, lanes=8)]
    len(read(url, storage_options=s3.options))

    def ranks(count, state=None, steps=None):
        """The global batches, and the last state. Each rank has a dataset of its own, and so fetches for itself."""
        slices = []
        for rank in range(count):
            with iter(read(url, storage_options=s3.options).batch(32, lanes=8).distribute(count, rank)) as batches:
                if state:
                    batches.load_state_dict(json.loads(state))
                slices.append([batch.tolist() for batch in itertools.islice(batches, steps)])
                last = json.dumps(batches.state_dict())
        return [list(itertools.chain(*step)) for step in zip(*slices, strict=True)], last

    s3.server.log.clear()
    assert ranks(8)[0] == wanted
    assert 0.6 * len(data) < s3.server.sent < 1.2 * len(data)
    assert len(s3.server.log) < 700

    second, state = ranks(4, ranks(8, steps=3)[1], 10)
    assert second + ranks(2, state, 10)[0] == wanted[3:23]
