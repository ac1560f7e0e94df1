import gzip
import os

import pytest
from support import write_records

from plait import TFRecordDataset

RECORDS = [b"%0100d" % n for n in range(12_000)]
SIZE = 116


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("sound") / "a", RECORDS).read_bytes()


@pytest.fixture(params=[bytes, gzip.compress])
def damaged(request, sound, tmp_path):
    """Bad in a payload, in a header and at its end. The first lots of records are sound."""
    data = bytearray(sound[:-5])
    data[9000 * SIZE + 50] ^= 1
    data[9500 * SIZE + 1] ^= 1
    (tmp_path / "in").write_bytes(request.param(data))
    return tmp_path / "in"


def test_real_files_are_sound(plait, manifest):
    output = plait("verify", *manifest).stdout
    assert all(f"{path}: OK, {entry['records']:,} record" in output for path, entry in manifest.items())
    assert plait("verify", "--quiet", *manifest).stdout == ""


def test_verify_lists_each_place_and_goes_on(plait, damaged, tmp_path):
    output = plait("verify", damaged, write_records(tmp_path / "b", [b"x"]), code=1).stdout
    assert all(f"record {n} (offset {n * SIZE}," in output for n in (9000, 9500, 11_999))
    assert "3 places, 11,997 sound records" in output and "2 files, 1 damaged" in output


def test_repair_keeps_exactly_the_sound_records(plait, damaged, tmp_path):
    before = damaged.read_bytes()
    assert "3 damaged places" in plait("repair", damaged, tmp_path / "out").stdout
    assert list(TFRecordDataset(tmp_path / "out")) == [r for n, r in enumerate(RECORDS[:-1]) if n not in (9000, 9500)]
    assert damaged.read_bytes() == before and (tmp_path / "out").read_bytes()[:2] == before[:2]


def test_a_cut_compressed_stream_is_damage(plait, sound, tmp_path):
    (tmp_path / "in").write_bytes(gzip.compress(sound[: 5 * SIZE])[:-4])
    plait("verify", tmp_path / "in", code=1)
    plait("repair", tmp_path / "in", tmp_path / "out", "--compression", "none")
    assert (tmp_path / "out").read_bytes() == sound[: 5 * SIZE]


def test_no_output_replaces_an_input(plait, tmp_path):
    path = write_records(tmp_path / "a", [b"x"])
    before = path.read_bytes()
    os.link(path, tmp_path / "hard")
    os.symlink(path, tmp_path / "soft")
    for name in ("a", "hard", "soft"):
        assert "is an input" in plait("repair", "--force", path, tmp_path / name, code=2).stderr
        assert "is an input" in plait("view", path, "-o", tmp_path / name, code=2).stderr
    assert path.read_bytes() == before


def test_repair_replaces_a_file_only_by_force(plait, tmp_path):
    first, second = (write_records(tmp_path / name, [name.encode()]) for name in "ab")
    plait("repair", first, second, code=2)
    plait("repair", tmp_path / "*", tmp_path / "c", code=2)
    assert list(TFRecordDataset(second)) == [b"b"]
    plait("repair", "-f", first, second)
    assert list(TFRecordDataset(second)) == [b"a"]


def test_a_file_of_another_format_is_named_and_nothing_is_written(plait, tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"\x89HDF" + bytes(100))
    out = tmp_path / "out"
    for arguments in (["verify"], ["inspect"], ["head"], ["index"], ["view", "-o", out]):
        assert "HDF5" in plait(*arguments, path, code=1).output
    assert "HDF5" in plait("repair", path, out, code=1).stderr
    assert os.listdir(tmp_path) == ["a"]


def test_index_builds_what_a_dataset_then_uses(plait, damaged, cache_dir):
    plait("index", damaged, code=1)
    result = plait("index", "--skip-damage", damaged)
    assert "11,997 records" in result.stdout and result.stderr.startswith("Warning: Skipped 3")
    built = {path: path.stat().st_ino for path in cache_dir.rglob("*")}
    with pytest.warns(UserWarning, match="Skipped"):
        assert len(TFRecordDataset(damaged, on_error="skip")) == 11_997
    assert built and built == {path: path.stat().st_ino for path in cache_dir.rglob("*")}


def test_cache_shows_and_clears_only_its_own_files(plait, tmp_path, cache_dir):
    (cache_dir / "notes.txt").touch()
    assert "empty" in plait("cache").stdout
    plait("index", write_records(tmp_path / "a", [b"x"], "GZIP"))
    output = plait("cache").stdout
    assert str(cache_dir) in output and "indexes" in output and "plain copies" in output
    assert "Removed 2 files" in plait("cache", "clear").stdout
    assert os.listdir(cache_dir) == ["notes.txt"]


def test_only_damage_needs_room_for_a_copy(plait, sound, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "1kB")
    (tmp_path / "sound").write_bytes(gzip.compress(sound))
    (tmp_path / "cut").write_bytes(gzip.compress(sound[:-1]))
    assert "OK" in plait("verify", tmp_path / "sound").stdout
    message = plait("verify", tmp_path / "cut", code=1).stderr
    assert "record 11999" in message and "PLAIT_CACHE_SIZE" in message
    plait("repair", tmp_path / "cut", tmp_path / "out", code=1)
    assert not (tmp_path / "out").exists()


def test_a_sound_file_of_another_kind_is_not_called_damaged(plait, tmp_path):
    path = tmp_path / "set.avro"
    path.write_bytes(b"Obj\x01" + bytes(1000))
    for command in (["verify"], ["inspect"], ["head"], ["index", "--skip-damage"]):
        said = plait(*command, path, code=1).output
        assert "Avro" in said and "damaged" not in said.lower()
    assert "none damaged, 2 of another kind" in plait("verify", path, path, code=1).output
