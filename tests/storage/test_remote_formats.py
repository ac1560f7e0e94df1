"""Tars, tables and tokens behind URLs."""

import gzip
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from support import values, write_tar

from plait import ParquetDataset, TarDataset, TokenDataset
from plait._storage import remote


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    for name, value in servers.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with servers.Faulty() as running:
        yield running


def noise(count):
    return np.random.default_rng(0).integers(0, 2**16, count, np.uint16)


def tar(folder):
    members = [(f"{n}.{field}", noise(n).tobytes()) for n in range(60) for field in "ab"]
    return write_tar(folder / "0.tar", members), TarDataset


def packed_tar(folder):
    path, read = tar(folder)
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path, read


def table(folder):
    pq.write_table(pa.table({"n": noise(300), "s": list(map(str, range(300)))}), folder / "0.parquet", 70)
    return folder / "0.parquet", ParquetDataset


def windows(folder):
    np.save(folder / "0.npy", noise(100_000))
    return folder / "0.npy", lambda name: TokenDataset(name, 1000, overlap=7)


def documents(folder):
    np.save(folder / "0.npy", noise(5000) % 100)
    return folder / "0.npy", lambda name: TokenDataset(name, eos=0)


FORMATS = [tar, packed_tar, table, windows, documents]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("write", FORMATS)
def test_a_url_reads_as_its_file(server, tmp_path, write, ranges):
    (path, read), server.ranges = write(tmp_path), ranges
    url = server.put(path.name, path.read_bytes())
    server.faults.extend([None, 503, "reset"])
    assert values(read(url)) == values(read(path))
    assert values(read(url).shuffle(20, seed=0)) == values(read(path).shuffle(20, seed=0))


@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(20, seed=0)])
@pytest.mark.parametrize("write", [tar, table, windows, documents])
def test_a_denial_is_not_skipped(server, tmp_path, write, order):
    path, read = write(tmp_path)
    ds = read(server.put(path.name, path.read_bytes()))
    assert len(ds)
    server.faults.extend([403] * 1000)
    with pytest.raises(PermissionError):
        list(order(ds).ignore_errors())


def test_overlapping_windows_take_no_more_requests(server, monkeypatch):
    # Too small to hold the file, so that only what is read is fetched.
    monkeypatch.setenv("PLAIT_BLOCK_CACHE_SIZE", "3MB")
    url, requests = server.put("0.ids", noise(1_000_000).tobytes()), []
    for overlap in (0, 1):
        server.log.clear()
        assert len(list(TokenDataset(url, 1000, dtype=np.uint16, overlap=overlap).batch(500))) >= 2
        requests.append(len(server.log))
    assert requests[1] <= requests[0] + 1


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", bytes)])
def test_encoded_bytes_are_not_taken_for_token_ids(server, encoding, pack):
    def answer(request):
        found = request.path.endswith(".bin")
        return (
            servers.ranged(request, pack(noise(100).tobytes()), Content_Encoding=encoding) if found else (404, {}, b"")
        )

    server.answer = answer
    with pytest.raises((ValueError, OSError), match="Content-Encoding"):
        list(TokenDataset(server.put("0.bin", b""), 10, dtype=np.uint8))


def test_only_the_named_columns_are_fetched(server, tmp_path):
    columns = {"wanted": np.arange(2000), "large": [np.random.default_rng(n).bytes(4000) for n in range(2000)]}
    pq.write_table(pa.table(columns), tmp_path / "0.parquet", 500)
    url = server.put("0.parquet", data := (tmp_path / "0.parquet").read_bytes())
    shuffled = ParquetDataset(url, ["wanted"]).shuffle(1000, blocks=True)
    assert sorted(row["wanted"] for row in shuffled) == list(range(2000))
    assert server.sent < len(data) / 10
