import gzip
import importlib
import io
import json
import os
import struct
import subprocess
import sys
import tarfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from support import write_records

import plait as package
from plait._cli import embed
from plait._cli.sources import formats
from plait._core.system import progress
from plait.io import serialize_example

PIXELS = [np.full((4, 5, 3), 40 * n, np.uint8) for n in range(4)]
PNGS = list(map(embed.png, PIXELS))
HOSTILE = "x'\"]})\x1b[2J<script>#"


def write_tar(path, members):
    with tarfile.open(path, "w") as shard:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            shard.addfile(info, io.BytesIO(data))
    return path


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
    assert f"{bad}: DAMAGED" in output and f"{good}: OK" in output and "2 files, 1 damaged; 4 sound" in output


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
    assert "pets-train" in plait("verify", tmp_path / "pets/2.0.0", code=1).stderr
    assert "several TFDS datasets" in plait("head", root.parent, code=2).stderr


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
