import gzip
import importlib
import json
import os
import re
import struct
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import support
import tfds_folders
from array_record.python.array_record_module import ArrayRecordWriter
from media_samples import encode_sound, encode_video, photo, tones
from servers import Faulty
from support import write_records

import plait as package
from plait._cli.sources import formats
from plait._cli.web import embed
from plait._core.system import progress
from plait._formats.folder import EXTENSIONS
from plait.io import serialize_example

PIXELS = [np.full((4, 5, 3), 40 * n, np.uint8) for n in range(4)]
PNGS = list(map(embed.png, PIXELS))
HOSTILE = "x'\"]})\x1b[2J<script>#"


def write_tar(path, members):
    return support.write_tar(path, members.items())


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def tar(path):
    fields = [{"png": PNGS[n], "cls": b"%d" % n, "json": b'{"n": %d}' % n} for n in range(4)]
    return write_tar(path, {f"{n}.{field}": data for n in range(4) for field, data in fields[n].items()})


def parquet(path):
    table = pa.table({"cls": range(4), "image": [{"bytes": png} for png in PNGS]})
    pq.write_table(table, path, write_page_checksum=True, compression="none")
    return path


def array_record(path):
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for n in range(4):
        writer.write(serialize_example({"cls": n, "png": PNGS[n]}))
    writer.close()
    return path


def csv(path):
    return write(path, b"cls,name\n0,a\n1,b\n2,c\n3,d\n")


def jsonl(path):
    return write(path, gzip.compress(b"".join(b'{"cls": %d, "tags": ["a"]}\n' % n for n in range(4))))


def tokens(path):
    with open(path, "wb") as file:
        np.save(file, np.arange(12, dtype=np.uint16).reshape(4, 3))
    return path


def folder(path):
    for n, name in enumerate(["cat/0.png", "cat/1.png", "dog/0.png", "dog/deep/1.png"]):
        write(path / name, PNGS[n])
    write(path / "labels.csv", b"a,b\n1,2\n")
    return path


# For each format: how to write it, the last element as the printed code gives it, and part of it as head does.
CASES = {
    "tar": (tar, {"__key__": "3", "cls": 3, "json": {"n": 3}, "png": PIXELS[3]}, '"cls": "3"'),
    "parquet": (parquet, {"cls": 3, "image": {"bytes": PIXELS[3]}}, '{"cls": 3, "image": {"bytes": {"base64": '),
    "array_record": (array_record, {"cls": 3, "png": PIXELS[3]}, '{"cls": [3], '),
    "csv": (csv, {"cls": 3, "name": "d"}, '{"cls": 3, "name": "d"}'),
    "jsonl": (jsonl, {"cls": 3, "tags": ["a"]}, '{"cls": 3, "tags": ["a"]}'),
    "tokens": (tokens, [9, 10, 11], "[9, 10, 11]"),
    "folder": (folder, {"data": PIXELS[3], "label": 1, "path": "dog/deep/1.png"}, '"label": 1, "path": "dog/deep'),
}


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    """The files have no ending, so only their content tells the format."""
    make, last, printed = CASES[request.param]
    return request.param, make(tmp_path / "data"), last, printed


def run_code(output):
    exec(output.partition("# To read it in Python:\n")[2], scope := {})
    return scope["ds"]


def test_inspect_prints_code_that_reads_it(plait, case):
    name, path, last, _ = case
    report = json.loads(plait("inspect", "--json", path).stdout)
    assert (report["format"], report["records"], report["complete"]) == (name, 4, True)
    ds = run_code(plait("inspect", path).stdout)
    assert len(ds) == 4
    np.testing.assert_equal(ds[3], last)
    assert "the first 2 " in plait("inspect", "-n", 2, path).stdout


def test_head_and_view(plait, case, tmp_path):
    name, path, _, printed = case
    assert len(plait("head", "-n", 3, path).stdout.splitlines()) == 3
    (line,) = plait("head", "--start", 3, path).stdout.splitlines()
    assert printed in line and plait("head", "--start", 9, path).stdout == ""
    assert "Wrote 3 " in plait("view", path, "-s", 1, "-o", tmp_path / "p.html").stdout
    page = (tmp_path / "p.html").read_text("utf-8")
    assert page.count("<img") == (0 if name in ("csv", "jsonl", "tokens") else 3) and "Records 1 to 3" in page


def test_verify_passes_and_repair_declines(plait, case, tmp_path, cache_dir):
    path = case[1]
    assert f"{path}: OK, 4 " in plait("verify", path).stdout
    assert os.listdir(cache_dir) == [] and os.environ["PLAIT_CACHE_DIR"] == str(cache_dir)
    assert "only for TFRecord files" in plait("repair", path, tmp_path / "out", code=1).stderr
    assert not (tmp_path / "out").exists()


def test_index_builds_all_that_a_shuffle_needs(plait, case, cache_dir):
    name, path, _, _ = case
    code = plait("inspect", path).stdout
    assert "plain copies" not in plait("cache").stdout
    plait("cache", "clear")
    assert " 4 " in plait("index", path).stdout
    built = {file: file.stat().st_ino for file in cache_dir.rglob("*")}
    assert built or name in ("array_record", "tokens", "folder")
    assert len(list(run_code(code).shuffle(seed=0))) == 4
    assert built == {file: file.stat().st_ino for file in cache_dir.rglob("*")}


@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        (tar, lambda data: data.replace(b"2.cls", b"2.clt")),
        (parquet, lambda data: data.replace(PNGS[1], PNGS[1][:-1] + b"?", 1)),
        (array_record, lambda data: data.replace(PNGS[2], PNGS[2][:-1] + b"?")),
        (csv, lambda data: data + b"4,e,f\n"),
        (jsonl, lambda data: data[:-6]),
        (tokens, lambda data: data[:-2]),
    ],
)
def test_verify_names_the_damaged_file_and_goes_on(plait, tmp_path, make, spoil):
    bad, good = make(tmp_path / "bad"), make(tmp_path / "good")
    bad.write_bytes(spoil(bad.read_bytes()))
    if make is csv:
        bad = bad.rename(tmp_path / "bad.csv")
    output = plait("verify", bad, good, code=1).stdout
    assert f"{bad}: DAMAGED" in output and f"{good}: OK" in output and "2 files, 1 damaged; " in output


def places(output):
    first, *rest = output.splitlines()
    return [first.partition(": ")[2], *(line.strip().partition(":")[0] for line in rest)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_verify_lists_each_damaged_header_of_a_tar(plait, tmp_path, pack):
    data = write_tar(tmp_path / "a", {f"{n}.cls": b"1" for n in range(9)}).read_bytes()
    path = write(tmp_path / "a", pack(data.replace(b"2.cls", b"2.clt").replace(b"6.cls", b"6.clt")))
    found = places(plait("verify", path, code=1).stdout)
    assert found == ["DAMAGED in 2 places, 7 sound samples", "offset 2048", "offset 6144"]


def test_verify_lists_each_damaged_group(plait, tmp_path):
    values = [b"value %02d" % n for n in range(12)]
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False, "row_group_size": 3}
    pq.write_table(pa.table({"a": values}), tmp_path / "row", **options)
    writer = ArrayRecordWriter(str(tmp_path / "record"), "group_size:3,uncompressed")
    for value in values:
        writer.write(value)
    writer.close()
    for noun in ("row", "record"):
        path = tmp_path / noun
        path.write_bytes(path.read_bytes().replace(values[1], b"damaged!").replace(values[7], b"damaged!"))
        found = places(plait("verify", path, code=1).stdout)
        assert found == [f"DAMAGED in 2 places, 6 sound {noun}s", f"{noun}s 0 to 2", f"{noun}s 6 to 8"]
        shown = plait("head", "--start", 4, path, code=1).stdout
        assert re.findall(r"value \d+", shown) == ["value 04", "value 05"]


def test_verify_lists_each_bad_line_or_says_that_it_stopped(plait, tmp_path):
    path = write(tmp_path / "encoding=utf8/a.jsonl", b'{"a": 1}\n{"a": \n\n{"a": 2}\r\n[3]\n{"a": 4')
    lines = [f"line {n} is not one whole JSON object" for n in (2, 5, 6)]
    assert places(plait("verify", path, code=1).stdout) == ["DAMAGED in 3 places, 2 sound rows", *lines]
    found = places(plait("verify", write(tmp_path / "a.csv", b'a,b\n1,"2\n'), code=1).stdout)
    assert (found[0], found[-1]) == ("DAMAGED", "The checking stopped there.")


def test_videos_are_decoded_and_a_damaged_frame_is_found(plait, tmp_path):
    frames = [photo(48, 64, seed) for seed in range(20)]
    data = write(tmp_path / "a/0.mp4", encode_video("mp4", "mpeg4", frames)).read_bytes()
    write(tmp_path / "a/1.ts", encode_video("mpegts", "mpeg2video", frames))
    assert [file["data"].shape for file in run_code(plait("inspect", tmp_path).stdout)] == [(20, 48, 64, 3)] * 2
    assert "OK, 2 files" in plait("verify", tmp_path).stdout
    middle = len(data) // 2
    write(tmp_path / "a/hole.mp4", data[:middle] + bytes(300) + data[middle + 300 :])
    write(tmp_path / "a/cut.mp4", data[:middle])
    output = plait("verify", tmp_path, code=1).stdout
    assert "hole.mp4: DAMAGED" in output and "cut.mp4: DAMAGED" in output and "2 damaged; 2 sound" in output


def test_sound_in_a_container_for_video_is_sound(plait, tmp_path):
    write(tmp_path / "0.m4a", encode_sound("mp4", "aac", 16000, tones(0.2, 16000)))
    write(tmp_path / "1.webm", encode_sound("webm", "libopus", 48000, tones(0.2, 48000)))
    assert [file["data"].shape[1:] for file in run_code(plait("inspect", tmp_path).stdout)] == [(2,), (2,)]
    assert "OK, 2 files" in plait("verify", tmp_path).stdout


def test_a_page_in_the_place_of_media_is_damage_under_every_ending(plait, tmp_path):
    for ending in EXTENSIONS:
        write(tmp_path / f"0.{ending}", b"<html>Not found</html>")
    assert f" {len(EXTENSIONS)} damaged; 0 sound" in plait("verify", tmp_path, code=1).stdout


def test_verify_decodes_a_folder(plait, tmp_path):
    root = folder(tmp_path / "data")
    write(root / "cat/cut.png", PNGS[1][:45])
    os.symlink(tmp_path / "none", root / "dog/gone.png")
    output = plait("verify", root, code=1).stdout
    assert "cat/cut.png: DAMAGED" in output and "gone.png" in output and "6 files, 2 damaged; 4 sound files" in output


def test_verify_takes_each_name_for_what_it_is(plait, tmp_path):
    files = tar(tmp_path / "a.csv"), parquet(tmp_path / "b.tar"), write_records(tmp_path / "c.bin", [b"x"], "ZLIB")
    assert "none damaged; 4 sound samples, 4 sound rows, 1 sound record." in plait("verify", *files).stdout


def test_a_folder_is_its_data_and_not_what_lies_beside_it(plait, tmp_path):
    write(tmp_path / "set/README.md", b"one, two\nthree, four\n")
    write(tmp_path / "set/cover.png", PNGS[0])
    for part in "12":
        (tmp_path / f"set/part={part}").mkdir()
        parquet(tmp_path / f"set/part={part}/0.parquet")
    ds = run_code(plait("inspect", tmp_path / "set").stdout)
    assert [row["part"] for row in ds] == [1] * 4 + [2] * 4


def tfds(root, kind, stated):
    root.mkdir(parents=True)
    shard = root / f"pets-train.{kind}-00000-of-00001"
    array_record(shard) if kind == "array_record" else write_records(
        shard, [{"cls": n, "png": PNGS[n]} for n in range(4)]
    )
    prefix = "tensorflow_datasets.core.features."
    label = {"pythonClassName": prefix + "class_label_feature.ClassLabel", "classLabel": {"numClasses": "4"}}
    image = {"shape": {"dimensions": ["4", "5", "3"]}, "dtype": "uint8"}
    features = {"cls": label, "png": {"pythonClassName": prefix + "image_feature.Image", "image": image}}
    described = {"pythonClassName": prefix + "features_dict.FeaturesDict", "featuresDict": {"features": features}}
    (root / "features.json").write_text(json.dumps(described, indent=1))
    info = {"name": "pets", "fileFormat": kind, "splits": [{"name": "train", "shardLengths": [str(stated)]}]}
    (root / "dataset_info.json").write_text(json.dumps(info, indent=1))
    return shard


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_tfds_folder_is_its_shards_and_more(plait, tmp_path, kind):
    shard = tfds(root := tmp_path / "pets/1.0.0", kind, 4)
    np.testing.assert_equal(run_code(plait("inspect", root.parent).stdout)[3], {"cls": 3, "png": PIXELS[3]})
    whole, own = (json.loads(plait("inspect", "--json", name).stdout) for name in (root, shard))
    assert whole.pop("tfds")["splits"] == {"train": 4} and {**whole, "python": ""} == {**own, "python": ""}
    exec(whole["python"], scope := {})
    assert scope["ds"][3]["cls"] == 3
    assert plait("head", root).stdout == plait("head", shard).stdout
    assert "OK, 4 records" in plait("verify", root).stdout and "4 records" in plait("index", root).stdout
    assert "Wrote 4 records" in plait("view", root, "-o", tmp_path / "p.html").stdout
    tfds(tmp_path / "pets/2.0.0", kind, 5)
    wrong = "the file has 4 records, but shardLengths in dataset_info.json says 5"
    assert f"00001: DAMAGED\n  {wrong}" in plait("verify", tmp_path / "pets/2.0.0", code=1).stdout
    assert f"00001: {wrong}" in plait("inspect", tmp_path / "pets/2.0.0").stderr
    assert "TFDSDataset(" in plait("inspect", "-n", 1, root).stdout
    assert f"00001: {wrong}" in plait("index", tmp_path / "pets/2.0.0", code=1).stderr
    assert "several TFDS datasets" in plait("head", root.parent, code=2).stderr


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_the_shards_of_a_tfds_folder_are_checked_whatever_its_features(plait, tmp_path, kind):
    shards, features = [[{"n": n}] for n in range(4)], {"n": tfds_folders.tensor(), "own": {"pythonClassName": "Own"}}
    root = tfds_folders.write(tmp_path, features, kind, train=shards, test=[])
    assert "4 files, none damaged" in plait("verify", root).stdout and "4 records" in plait("index", root).stdout
    for at in (1, 2):
        (root / f"toy-train.{kind}-0000{at}-of-00004").unlink()
    output = plait("verify", root, code=1).stdout
    assert output.count("is missing") == 2 and "4 files, 2 damaged; 2 sound records" in output
    assert "00001-of-00004: the file is missing" in plait("index", root, code=1).stderr


def test_a_tfds_folder_needs_no_listing_and_may_have_an_empty_split(plait, tmp_path):
    root = tfds_folders.write(tmp_path, {"n": tfds_folders.tensor()}, train=[], test=[[{"n": 7}], [{"n": 8}]])
    with Faulty() as server:
        urls = [server.put(f"toy/{path.name}", path.read_bytes()) for path in root.iterdir()]
        url = urls[0].rpartition("/")[0]
        assert list(run_code(plait("inspect", url).stdout)) == [{"n": 7}, {"n": 8}]
        server.put("toy", b"<html>A listing</html>")
        assert "2 files, none damaged" in plait("verify", url).stdout


@pytest.mark.parametrize("command", ["inspect", "head", "verify", "index"])
@pytest.mark.parametrize(
    ("files", "title", "passed"),
    [
        ({"a.parquet": parquet, "b.csv": csv, "c.jsonl.gz": jsonl}, "Parquet", "b.csv, set/c.jsonl.gz."),
        ({"labels.csv": csv, "train/0.tar": tar, "train/1.tar": tar}, "CSV", "train/0.tar and more."),
        ({"0.tar": tar, "val/0.tar": tar}, "tar", "val/0.tar."),
        ({"a": lambda path: write_records(path, [b"x"]), "b/c.npy": tokens}, "TFRecord", "b/c.npy."),
        ({"": folder}, "a folder of media", "labels.csv."),
        ({"1.0.0": lambda path: tfds(path, "tfrecord", 4), "a.csv": csv}, "TFDS", "a.csv."),
        ({"a.parquet": parquet, "b/a.parquet": parquet}, None, None),
    ],
)
def test_what_is_passed_over_is_named(plait, tmp_path, monkeypatch, command, files, title, passed):
    monkeypatch.chdir(tmp_path)
    for name, make in files.items():
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        make(path)
    said = plait(command, "set").stderr
    assert f"read as {title}, which passes over set/{passed}" in said if title else not said


def test_a_pattern_says_what_it_passes_over(plait, tmp_path):
    tar(tmp_path / "0.tar"), csv(tmp_path / "1.csv")
    assert f"passes over {tmp_path / '1.csv'}." in plait("head", tmp_path / "0.tar", tmp_path / "*").stderr


def test_a_csv_may_start_as_parquet_does(plait, tmp_path):
    assert plait("head", write(tmp_path / "a", b"PAR1,b\n1,2\n")).stdout == '{"PAR1": 1, "b": 2}\n'


def test_columns_whose_names_would_clash_are_both_shown(plait, tmp_path):
    path = write(tmp_path / "a", b'{"a/b": 1234, "a": {"b": 5678}}\n')
    columns = json.loads(plait("inspect", "--json", path).stdout)["columns"]
    assert {name: column["sample"] for name, column in columns.items()} == {"'a/b'": "1234", "('a', 'b')": "5678"}
    plait("view", path, "-o", tmp_path / "p.html")
    assert all(value in (tmp_path / "p.html").read_text("utf-8") for value in ("1234", "5678"))


def test_text_gets_no_decoder_that_would_fail_on_it(plait, tmp_path):
    fields = {"au": b"Ada", "ts": b"12.5", "json": b"[unclosed", "id": b"9" * 20}
    path = write_tar(tmp_path / "a", {f"0.{field}": text for field, text in fields.items()})
    assert run_code(plait("inspect", path).stdout)[0] == {"__key__": "0", **fields}


def test_megatron_files_by_any_name(plait, tmp_path):
    np.arange(5, dtype="<u2").tofile(tmp_path / "a.bin")
    write(tmp_path / "a.idx", struct.pack("<9sQBQQ2i5q", b"MMIDIDX\0\0", 1, 8, 2, 3, 2, 3, 0, 4, 0, 1, 2))
    for name in ("a", "a.bin", "a.idx", "a.*", ""):
        assert plait("head", tmp_path / name).stdout == "[0, 1]\n[2, 3, 4]\n"
    assert plait("verify", tmp_path / "a.bin", tmp_path / "a.idx").stdout == f"{tmp_path / 'a.bin'}: OK, 2 rows\n"


def test_a_url(plait, case, tmp_path):
    _, path, last, printed = case
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/data"
    store.put(str(path), url, recursive=True)
    try:
        np.testing.assert_equal(run_code(plait("inspect", url).stdout)[3], last)
        assert printed in plait("head", url).stdout and "OK, 4 " in plait("verify", url).stdout
    finally:
        store.rm(url, recursive=True)


def test_nulls_are_counted_shown_and_filled(plait, tmp_path):
    columns = {"n": [0, None, 1], "ok": [None, True, False], "x": [1.0, None, np.nan], "ids": [[], [1, None], [0]]}
    pq.write_table(pa.table({**columns, "png": [PNGS[0], None, None], "sure": [1, 0, 1]}), path := tmp_path / "a")
    report = json.loads(plait("inspect", "--json", path).stdout)
    assert [column["missing"] for column in report["columns"].values()] == [1, 1, 1, 1, 2, 0]
    second = json.loads(plait("head", path).stdout.splitlines()[1])
    assert second == {"n": None, "ok": True, "x": None, "ids": [1, None], "png": None, "sure": 0}
    assert [row["n"] for row in run_code(plait("inspect", path).stdout)] == [0, -1, 1]
    plait("view", path, "-o", tmp_path / "p.html")
    assert "OK, 3 rows" in plait("verify", path).stdout and "3 rows" in plait("index", path).stdout


def test_sound_masks_and_captions_get_their_decoders(plait, tmp_path):
    mask, sound = np.eye(3, dtype=np.uint8), embed.wav(np.zeros((80, 1)), 8000)
    path = write_tar(tmp_path / "a", {"0.seg.png": embed.png(mask), "0.wav": sound, "0.txt": b"12", "0.raw": b"\xff\0"})
    expected = {"__key__": "0", "seg.png": mask, "wav": np.zeros((80, 1)), "txt": "12", "raw": b"\xff\0"}
    np.testing.assert_equal(run_code(plait("inspect", path).stdout)[0], expected)
    write(tmp_path / "mixed/0.wav", sound)
    assert run_code(plait("inspect", tmp_path / "mixed").stdout)[0]["data"].shape == (80, 1)
    write(tmp_path / "mixed/1.png", PNGS[0])
    assert [file["data"] for file in run_code(plait("inspect", tmp_path / "mixed").stdout)] == [sound, PNGS[0]]


def test_a_field_that_some_samples_lack_is_left_out(plait, tmp_path):
    path = write_tar(tmp_path / "a", {"0.png": PNGS[0], "0.txt": b"a cat", "1.png": PNGS[1]})
    output = plait("inspect", path).stdout
    assert "1 (50%)" in output and run_code(output).batch(2)[0]["png"].shape == (2, 4, 5, 3)
    assert "OK, 2 samples" in plait("verify", path).stdout


@pytest.mark.parametrize("command", ["inspect", "head", "verify", "index"])
@pytest.mark.parametrize(
    ("name", "data", "argument"),
    [
        ("a.bin", bytes(range(200)), "dtype"),
        ("a.csv", b"Sales\nx,y\n1,2\n3,4\n", "skip_rows"),
        ("a.csv", b"x,y\n\xe9t\xe9,2\n", "encoding"),
    ],
)
def test_an_argument_that_cannot_be_guessed_is_named(plait, tmp_path, command, name, data, argument):
    path = write(tmp_path / name, data)
    if (command, argument) == ("verify", "skip_rows"):
        assert "skip_rows" in plait(command, path, code=1).stdout
        return
    said = plait(command, path, code=2).stderr
    assert f"no option for {argument}: pass it to plait." in said and said.count("\n") == 1


def test_names_from_the_data_stay_text(plait, tmp_path):
    pq.write_table(pa.table({HOSTILE: PNGS[:1], HOSTILE + "n": [HOSTILE]}), tmp_path / HOSTILE[:-9])
    write(tmp_path / "set" / HOSTILE / "0.png", PNGS[0])
    write_tar(tmp_path / "shard", {f"{HOSTILE}.{HOSTILE}": PNGS[0]})
    for name, key in {HOSTILE[:-9]: HOSTILE, "set": "data", "shard": HOSTILE}.items():
        # click strips escapes from what goes to a pipe, so they must be there spelt out.
        output = plait("inspect", tmp_path / name).stdout
        assert r"\x1b[2J" in output.partition("# To read")[0] and run_code(output)[0][key].shape == (4, 5, 3)
        assert "\x1b" not in plait("head", tmp_path / name).stdout
        plait("view", tmp_path / name, "-o", tmp_path / "p.html")
        page = (tmp_path / "p.html").read_text("utf-8")
        assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in page


def test_records_need_no_pyarrow_and_tables_say_that_they_do(tmp_path):
    program = (
        "import sys; from plait._cli import main; main(['inspect', sys.argv[1]], standalone_mode=False);"
        "assert 'pyarrow' not in sys.modules; sys.modules['pyarrow'] = None; main(['inspect', sys.argv[2]])"
    )
    files = write_records(tmp_path / "a", [{"n": 1}]), parquet(tmp_path / "b")
    done = subprocess.run([sys.executable, "-c", program, *files], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "pip install pyarrow" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("format", "module"),
    [
        (formats.TAR, "tar.source"),
        (formats.PARQUET, "table.parquet"),
        (formats.ARRAY_RECORD, "table.array_record"),
        (formats.CSV, "table.csv"),
        (formats.JSON_LINES, "table.json_lines"),
        (formats.TOKENS, "tokens.source"),
    ],
)
def test_the_endings_are_those_of_the_readers(format, module):
    # Files with these two endings are often something else, so only their content counts.
    assert set(format.endings) == set(importlib.import_module(f"plait._formats.{module}").ENDINGS) - {".json", ".idx"}


def test_the_wrong_reader_names_the_right_one(case):
    name, path, _, _ = case
    right = next(format.reader for format in (*formats.FORMATS, formats.FOLDER) if format.key == name)
    with pytest.raises(package.DataLossError, match=f"plait.{right}"):
        len(package.TFRecordDataset(path / "cat" if name == "folder" else path))


@pytest.mark.parametrize("reader", [package.TarDataset, package.ParquetDataset, package.CSVDataset])
def test_other_readers_name_the_one_for_records(tmp_path, reader):
    with pytest.raises((package.DataLossError, package.ParseError), match=r"plait\.TFRecordDataset"):
        len(reader(write_records(tmp_path / "a", [bytes(2000)])))


@pytest.mark.parametrize(
    ("make", "titles"), [(tar, ["Indexing"]), (parquet, ["Decoding"]), (csv, ["Reading types", "Decoding"])]
)
def test_first_passes_show_progress(plait, tmp_path, monkeypatch, make, titles):
    monkeypatch.setattr(progress, "_watched", lambda: True)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    shown = plait("index", make(tmp_path / "a")).stderr
    assert all(title in shown for title in titles), shown


def test_a_name_need_not_be_unicode(plait, case, tmp_path):
    _, path, last, _ = case
    np.testing.assert_equal(run_code(plait("inspect", path.rename(tmp_path / "\udcff")).stdout)[3], last)
