import io
import json
import wave

import numpy as np
import pytest
from media_samples import encode_video, noise
from PIL import Image
from support import values, write_records

import plait as package
from plait.io import serialize_example, serialize_tensor

HOSTILE = ["a'}\nraise SystemExit\n{'", '"""\\', "\x1b[2J\x9b\u202e\r", "", "名前"]


def report_of(plait, *arguments, code=0):
    return json.loads(plait("inspect", "--json", *arguments, code=code).stdout)


def pasted(output):
    names = {}
    exec(output.partition("# To read it in Python:")[2], names)
    return names["ds"]


def test_real_files_are_described_as_tensorflow_reads_them(plait, manifest):
    for path, entry in manifest.items():
        report = report_of(plait, path)
        assert (report["records"], report["bytes"], report["kind"]) == (entry["records"], entry["bytes"], entry["kind"])
        assert (report["files"][0]["compression"] or "") == (entry["compression"] or "").replace("none", "")
        for key, feature in entry.get("features", {}).items():
            assert report["features"][key] | {"holds": 0, "sample": 0} == {
                "kinds": [feature["type"].replace("float", "float32")],
                "missing": entry["records"] - feature["present"],
                "min_length": feature["min_len"],
                "max_length": feature["max_len"],
                "holds": 0,
                "sample": 0,
            }


def test_the_pasted_python_parses_each_real_file(plait, manifest):
    for path, entry in manifest.items():
        output = plait("inspect", path).stdout
        elements = list(pasted(output))
        assert len(elements) == entry["records"]
        assert ("not Examples" in output) == (entry["kind"] == "other") == isinstance(elements[0], bytes)
        if entry["kind"] != "other":
            context, lists = elements[0] if entry["kind"] == "sequence_example" else (elements[0], {})
            assert (set(context), set(lists)) == (set(entry["features"]), set(entry.get("feature_lists", ())))


def test_keys_values_and_names_stay_text(plait, tmp_path):
    record = {key: key for key in HOSTILE}
    path = write_records(tmp_path / "it's\n\x1b[2J.tfrecord", [record])
    output = plait("inspect", path).stdout
    assert output.replace("\n", "").isprintable()
    assert values(pasted(output)) == [{key: key.encode() for key in HOSTILE}]
    as_json = plait("inspect", "--json", path).stdout
    assert as_json.replace("\n", "").isprintable() and set(json.loads(as_json)["features"]) == set(HOSTILE)


def test_it_says_what_bytes_hold_and_its_hints_work(plait, tmp_path):
    def picture(kind):
        Image.new("RGB", (30, 20)).save(data := io.BytesIO(), kind)
        return data.getvalue()

    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(200))
    record = {
        "JPEG": picture("JPEG"),
        "PNG": picture("PNG"),
        "WAV audio": sound.getvalue(),
        "MP4 video": encode_video("mp4", "mpeg4", noise(2, 16, 16, 3)),
        "text": "ID3 and RIFF are only words",
        "binary": np.linspace(1, 2, 50, dtype=np.float32).tobytes(),
    }
    path = write_records(tmp_path / "a", [record | {"tensor": serialize_tensor(np.ones((n, 2), "i2"))} for n in (1, 2)])
    assert all(found["holds"] == [key] for key, found in report_of(plait, path)["features"].items())
    output = plait("inspect", path).stdout
    assert "JPEG 30×20" in output and "PNG 30×20" in output
    hints = {line.split("'")[1]: line.partition("# or ")[2] for line in output.splitlines() if "# or " in line}
    spec = {key: eval(hint.removeprefix("perhaps "), {"plait": package, "np": np}) for key, hint in hints.items()}
    decoded = package.TFRecordDataset(path).parse(spec)[1]
    assert {key: decoded[key].shape for key in ("JPEG", "MP4 video", "tensor", "binary")} == {
        "JPEG": (20, 30, 3),
        "MP4 video": (2, 16, 16, 3),
        "tensor": (2, 2),
        "binary": (50,),
    }


def test_a_rare_key_is_counted_and_sampled(plait, tmp_path):
    path = write_records(tmp_path / "a", [{"x": 1, **({"rare": "yes"} if n == 1234 else {})} for n in range(3000)])
    rare = report_of(plait, path)["features"]["rare"]
    assert (rare["missing"], rare["sample"]) == (2999, '"yes"')
    limited = report_of(plait, path, "-n", 100)
    assert (limited["records"], limited["complete"], list(limited["features"])) == (100, False, ["x"])
    assert report_of(plait, path, "-n", 3000)["complete"]


def test_the_pasted_python_copes_with_mixed_kinds_strays_and_damage(plait, tmp_path):
    records = [{"x": n, "mixed": 1.5 if n else "a"} for n in range(5)]
    path = write_records(tmp_path / "a", [*records, b"\xff\xff", serialize_example({"x": 5})])
    path.write_bytes(path.read_bytes()[:-3])
    output = plait("inspect", path, code=1).stdout
    assert "bytes and float32" in output and "record 5" in output and "Damaged in 1 place" in output
    with pytest.warns(UserWarning, match="damaged"):
        assert values(pasted(output)) == [{"x": n} for n in range(5)]


def test_several_files_and_empty_ones(plait, tmp_path):
    write_records(tmp_path / "a-00000-of-00002", [{"x": 1}], "GZIP")
    empty = write_records(tmp_path / "a-00001-of-00002", [])
    output = plait("inspect", tmp_path / "a@2").stdout
    assert "1 GZIP, 1 not compressed" in output and values(pasted(output)) == [{"x": 1}]
    assert report_of(plait, empty)["kind"] == "empty" and not list(pasted(plait("inspect", empty).stdout))
