"""Stores that are unlike S3: Google's, the Hugging Face Hub, odd web servers, and synchronous file systems."""

import gzip
import io
import itertools
import os
import random
import re
import signal
import tarfile
import threading
import time
import traceback
import uuid
import zipfile
from pathlib import Path

import pytest
import servers

from plait import (
    DataLossError,
    Dataset,
    FixedLengthRecordDataset,
    FolderDataset,
    TextLineDataset,
    TFRecordDataset,
    _native,
)
from plait._storage import cache_folder, fsspec_stores, remote, urls
from plait._storage.named_files import versions_of

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning", "ignore:Shuffling these remote")]
fsspec = pytest.importorskip("fsspec")

RECORDS = [b"%04d" % number + random.Random(number).randbytes(196) for number in range(3000)]
DATA = b"".join(map(_native.frame, RECORDS))
OTHER = b"".join(map(_native.frame, reversed(RECORDS)))
LINES = [b"line %d" % number for number in range(30_000)]
TEXT = b"\n".join(LINES)


@pytest.fixture(autouse=True)
def _settings(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "200kB")
    for name, value in servers.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def server():
    with servers.Faulty() as server:
        server.root = f"http://{servers.HOST}:{server.port}"
        yield server


@pytest.fixture
def bucket(server, monkeypatch):
    pytest.importorskip("gcsfs")
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": server.root, "project": "made-up"})
    server.answer = servers.GoogleBucket()
    return server.answer


def test_gzip_encoded_objects_are_read_whole(bucket):
    bucket.put("text", gzip.compress(TEXT), contentEncoding="gzip")
    bucket.put("records", gzip.compress(DATA), contentEncoding="gzip")
    for compression in (None, "", "GZIP"):
        assert list(iter(TextLineDataset("gs://b/text", compression))) == LINES
        assert sorted(TFRecordDataset("gs://b/rec*", compression).shuffle(100)) == RECORDS
        assert b"".join(iter(FixedLengthRecordDataset("gs://b/records", 216, compression_type=compression))) == DATA
    assert list(Dataset.from_tensor_slices(["gs://b/text"]).read_files()) == [TEXT]


@pytest.mark.parametrize("versioned", [True, False])
def test_a_generation_is_pinned(bucket, server, versioned):
    bucket.versioned = versioned
    bucket.put("a::b", DATA)
    ds = TFRecordDataset("gs://b/a::b")
    bucket.put("a::b", OTHER)
    if versioned:
        assert list(iter(ds)) == RECORDS
    else:
        with pytest.raises(DataLossError, match="replaced"):
            list(iter(ds.ignore_errors()))


@pytest.mark.parametrize(("status", "kind", "tries"), [(503, OSError, 7), (429, OSError, 7), (403, PermissionError, 1)])
def test_gcsfs_adds_no_tries_of_its_own(bucket, server, status, kind, tries):
    bucket.put("a", _native.frame(b"one"))
    for read in (lambda ds=TFRecordDataset("gs://b/a"): next(iter(ds)), lambda: TFRecordDataset("gs://b/*")):  # noqa: B008
        server.log.clear()
        server.faults.extend([status] * 50)
        with pytest.raises(kind, match="gs://b/"):
            read()
        # gcsfs asks about an object in two ways at once, and the slower request may arrive at any later time.
        assert len([path for _, path, _ in server.log if not re.search(r"prefix=a|/o/a$", path)]) == tries


def test_a_stalled_request_to_google_times_out_or_is_stopped(bucket, server, monkeypatch):
    bucket.put("a", _native.frame(b"one"))
    patient = TFRecordDataset("gs://b/a")
    monkeypatch.setattr(fsspec_stores, "READ_SECONDS", 0.3)
    hasty, answer, stalls = TFRecordDataset("gs://b/a"), server.answer, [1]

    def stalling(request):
        if "alt=media" in request.path and stalls and stalls.pop():
            server.closing.wait(60)
        return answer(request)

    server.answer = stalling
    assert list(iter(hasty)) == [b"one"]
    stalls.append(1)
    reader = iter(patient.prefetch())
    threading.Thread(target=list, args=(reader,), daemon=True).start()
    while stalls:
        time.sleep(0.01)
    reader.close()
    for thread in threading.enumerate():
        if thread.name == "plait-fetch":
            thread.join(10)
            assert not thread.is_alive()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", server.root)
    # It reads the environment only when it is first imported.
    constants = pytest.importorskip("huggingface_hub.constants")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.root)
    assert template.startswith(server.root)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.root)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"token": False, "endpoint": server.root})
    server.answer = servers.HubRepository()
    server.answer.commits.append({"train": DATA})
    return server.answer


@pytest.mark.parametrize("name", ["train", "tr*", ""])
def test_the_hub_gives_each_byte_once_from_one_commit(hub, server, name):
    server.faults.extend([429, 503])
    ds = TFRecordDataset(f"hf://datasets/me/set/{name}")
    len(ds)
    hub.commits.append({"train": OTHER})
    server.log.clear()
    server.faults.extend([429, 503])
    assert sorted(ds.shuffle(100)) == RECORDS
    assert server.sent == len(DATA)
    assert list(iter(ds)) == RECORDS
    assert TFRecordDataset(f"hf://datasets/me/set/{name}")[0] == RECORDS[-1]


def test_an_encoded_web_page_is_read_whole_or_refused(server):
    server.answer = lambda request: servers.ranged(request, gzip.compress(TEXT, mtime=0), Content_Encoding="gzip")
    assert list(iter(TextLineDataset(f"{server.root}/a", ""))) == LINES
    with pytest.warns(UserWarning, match="Content-Encoding gzip"):
        assert gzip.decompress(Dataset.from_tensor_slices([f"{server.root}/a"]).read_files()[0]) == TEXT
    server.answer = lambda request: servers.ranged(request, TEXT, Content_Encoding="br")
    with pytest.raises(OSError, match="Content-Encoding br"):
        next(iter(TextLineDataset(f"{server.root}/a")))


@pytest.mark.parametrize("later", [({}, TEXT + b" and more"), ({"Content-Encoding": "gzip"}, gzip.compress(TEXT))])
def test_a_reply_that_does_not_fit_the_object_is_never_trimmed(server, later):
    ds = TextLineDataset(server.put("a", TEXT))
    server.answer, server.lengths = lambda request: (200, *later), False
    with pytest.raises(OSError, match="does not fit"):
        list(iter(ds))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a?name=x%3B+y*%3D%27%27&key=A%2Fb%2Bc%3D~%7e&list[]=1", None),
        ("/token%3D1%2f2/a%7E", None),
        ("/my set/é 100%.rec?note=a b", "/my%20set/%C3%A9%20100%25.rec?note=a%20b"),
    ],
)
@pytest.mark.parametrize("way", ["direct", "redirected", "chained"])
def test_a_url_is_sent_as_it_was_given(server, given, sent, way):
    def answer(request):
        if request.path == "/moved":
            return 302, {"Location": given.encode().decode("latin-1")}, b""
        if request.path != (sent or given):
            return 403, {}, b""
        return servers.ranged(request, DATA[:216]) if "Range" in request.headers else (200, {}, DATA[:216])

    server.answer = answer
    url = {"direct": server.root + given, "redirected": f"{server.root}/moved"}.get(way)
    assert list(iter(TFRecordDataset(url or f"simplecache::{server.root}{given}"))) == RECORDS[:1]


@pytest.mark.parametrize("query", ["a=b'c&sig=hush", 'a="b c"&hush', "a=%27%27&Signature=hush%2B%3D"])
@pytest.mark.parametrize("redirected", [False, True])
def test_no_part_of_a_query_is_shown(server, query, redirected):
    server.answer = lambda request: (403, {}, b"") if "?" in request.path else (302, {"Location": f"/b?{query}"}, b"")
    with pytest.raises(PermissionError) as caught:
        TFRecordDataset(f"{server.root}/a" + f"?{query}" * (not redirected))
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_a_url_that_was_made_a_path_shows_no_query():
    with pytest.raises(FileNotFoundError, match="URL as text") as caught:
        TFRecordDataset(Path("http://127.0.0.1/a?sig=hush"))
    assert "hush" not in str(caught.value)


def test_servers_behind_one_address_with_tags_of_their_own_are_never_blended(server):
    turns = itertools.cycle([("one", DATA), ("two", OTHER)])
    server.answer = lambda request: servers.ranged(request, (turn := next(turns))[1], ETag=turn[0])
    assert list(iter(TFRecordDataset(f"{server.root}/a"))) == RECORDS


def test_a_tag_that_always_changes(server):
    tags = map(str, itertools.count())
    server.answer = lambda request: (200, {"ETag": next(tags)}, DATA)
    assert list(iter(TFRecordDataset(f"{server.root}/a"))) == RECORDS
    server.answer = lambda request: servers.ranged(request, DATA, ETag=next(tags))
    with pytest.raises(DataLossError, match="changes from one reply to the next"):
        next(iter(TFRecordDataset(f"{server.root}/a")))


class OneConnection(fsspec.AbstractFileSystem):
    """Like FTP, it has one place to read from, which each request moves."""

    protocol, fetched = "single", []

    def info(self, path):
        return {"name": path, "type": "file", "size": len(DATA)}

    def _open(self, path, mode, **options):
        return _OnConnection(self, path, mode)


class _OnConnection(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.place = start
        time.sleep(0.002)
        self.fs.fetched.append(end - start)
        return DATA[self.fs.place :][: end - start]


@pytest.mark.parametrize("cachable", [True, False])
def test_a_synchronous_file_system_is_never_used_by_two_threads_at_once(monkeypatch, cachable):
    fsspec.register_implementation("single", OneConnection, clobber=True)
    monkeypatch.setattr(OneConnection, "cachable", cachable)
    OneConnection.fetched.clear()
    assert b"".join(iter(FixedLengthRecordDataset("single://a", 216))) == DATA
    assert sum(OneConnection.fetched) < 1.5 * len(DATA)


def test_members_of_archives(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        member = tarfile.TarInfo("a::b")
        member.size = len(DATA)
        archive.addfile(member, io.BytesIO(DATA))
    assert sorted(TFRecordDataset(f"tar://a::b::{tmp_path}/set.tar").shuffle(100)) == RECORDS
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in ("set/cat/1.jpg", "set/dog/2.jpg", "set"):
            archive.writestr(name + "/" * (name == "set"), name * (name != "set"))
    assert [row["data"] for row in FolderDataset(f"zip://set::{tmp_path}/set.zip")] == [
        b"set/cat/1.jpg",
        b"set/dog/2.jpg",
    ]


def test_a_name_with_two_colons_is_not_a_chain():
    root = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(f"/{root[9:]}/std::vector/a::b.jpg", _native.frame(b"one"))
    assert FolderDataset(root)[0]["data"] == _native.frame(b"one")
    assert list(TFRecordDataset(f"{root}/*/*")) == [b"one"]


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("https://host/set/?sig=1", "https://host/set/a?sig=1"),
        ("zip://::s3://b/set.zip", "zip://a::s3://b/set.zip"),
        ("simplecache::s3://b/set", "simplecache::s3://b/set/a"),
        ("s3://b/x::y", "s3://b/x::y/a"),
    ],
)
def test_the_url_of_a_file_in_a_folder(folder, file):
    assert urls.join(folder, "a") == file


def test_the_versions_of_named_files_are_frozen(monkeypatch):
    monkeypatch.setattr(remote.Address, "stat", lambda *_: fsspec_stores.Info(5, "tag", encoding="gzip"))
    assert versions_of(["s3://b/a", "/nowhere"], "", None) == 0x9AF388E89B69FFE3DE0006E64FC38FDE


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("status", [403, 404, 503])
def test_an_outage_reaches_the_loop_and_loses_nothing(server, shuffled, status):
    ds = TFRecordDataset([server.put("a", DATA), server.put("b", DATA)])
    ds = (ds.shuffle(100, seed=0) if shuffled else ds).ignore_errors()
    reader = iter(ds)
    found = [next(reader)]
    server.answer = lambda request: (status, {}, b"")
    with pytest.raises(OSError, match=server.root):
        for record in reader:
            found.append(record)
    server.answer = None
    assert sorted(iter(ds)) == sorted(RECORDS * 2)
    if not shuffled:
        assert found + list(reader) == RECORDS * 2


def test_a_name_is_tried_again_after_an_outage(server):
    reader = iter(TFRecordDataset(Dataset.from_tensor_slices([server.put("a", DATA)])).ignore_errors())
    server.faults.append(403)
    with pytest.raises(PermissionError):
        next(reader)
    assert list(reader) == RECORDS


def test_a_failed_block_is_fetched_afresh(server, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "100MB")
    table = TFRecordDataset(server.put("a", DATA))._node.table
    server.faults.append(403)
    with pytest.raises(PermissionError):
        table.spans(_native.span(0, 0, 1)[1])
    assert len(table.spans(_native.span(0, 0, 1)[1])) == 1


def test_a_timeout_from_a_signals_handler_is_not_retried(server):
    def expire(*_):
        raise TimeoutError("the user's own")

    server.answer = lambda request: os.kill(os.getpid(), signal.SIGUSR1) or server.closing.wait(30)
    before = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeoutError, match="the user's own"):
            TFRecordDataset(f"{server.root}/a")
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_spent_windows_are_let_go(server, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "4MB")
    ds = TFRecordDataset(server.put("a", DATA * 6))
    assert len(ds) == 18_000
    server.log.clear()
    shuffled = ds.shuffle(400, seed=0).batch(100).at_epoch(0)
    held = [ds._node.table.held_bytes for number in range(180) if len(shuffled[number])]
    assert max(held) <= 6 * 400 * 216


def test_shuffles_that_share_a_cache_get_the_room_that_they_need(server, monkeypatch):
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "4MB")
    ds = TFRecordDataset(server.put("a", DATA * 6))
    len(ds)
    server.log.clear()
    readers = [iter(ds.shuffle(400, seed=seed).map(len).batch(50).take(40)) for seed in range(6)]
    assert len(list(zip(*readers, strict=True))) == 40
    assert len(server.log) < 1.5 * 6 * 2800 / 20


def test_a_window_that_fits_a_small_container_only_warns(server, monkeypatch):
    monkeypatch.delenv("PLAIT_BLOCK_CACHE_SIZE")
    monkeypatch.setattr(cache_folder, "memory_bytes", lambda: 400_000)
    with pytest.warns(UserWarning, match="of memory that this process may use"):
        assert sorted(TFRecordDataset(server.put("a", DATA)).shuffle(400)) == RECORDS
