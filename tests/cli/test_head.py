import base64
import hashlib
import json

import numpy as np
from support import write_records

from plait.io import serialize_example


def lines(result):
    return [json.loads(line, parse_constant=lambda name: 1 / 0) for line in result.stdout_bytes.splitlines()]


def as_bytes(value):
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"])


def digest(kind, values):
    data = b"".join(map(as_bytes, values)) if kind == "bytes" else np.array(values, "<f4" if kind == "float" else "<i8")
    return hashlib.sha256(data).hexdigest()


def test_real_files_come_out_as_tensorflow_reads_them(plait, manifest):
    for path, entry in manifest.items():
        records = lines(plait("head", path, "-n", 10_000))
        assert len(records) == entry["records"]
        if entry["kind"] == "other":
            assert digest("bytes", records) == entry["sha256_records"]
            continue
        contexts = [record["context"] for record in records] if entry["kind"] == "sequence_example" else records
        for key, feature in entry["features"].items():
            found = [value for context in contexts for value in context.get(key) or ()]
            assert digest(feature["type"], found) == feature["sha256"], (path, key)
        for key, feature in entry.get("feature_lists", {}).items():
            found = [value for record in records for step in record["feature_lists"][key] for value in step]
            assert digest(feature["type"], found) == feature["sha256"], (path, key)


def test_extreme_values_are_exact_and_the_json_is_strict(plait, tmp_path):
    floats = np.array([0.1, -0.0, 1e-45, 3.4028235e38, np.inf, -np.inf, np.nan], np.float32)
    texts = [b"", b"a\0", b"\xff", "é\x1b[2J\x9b\u2028\U000e0001".encode()]
    result = plait("head", write_records(tmp_path / "a", [{"f": floats, "i": [2**63 - 1, -(2**63)], "b": texts}]))
    (record,) = lines(result)
    assert record["i"] == [2**63 - 1, -(2**63)] and list(map(as_bytes, record["b"])) == texts
    assert repr(record["f"]) == repr([*floats[:4].tolist(), "Infinity", "-Infinity", "NaN"])
    assert result.stdout.rstrip("\n").isprintable()


def test_start_and_count_run_through_files_and_build_no_index(plait, tmp_path, cache_dir):
    write_records(tmp_path / "a", [{"n": n} for n in range(5000)], "GZIP")
    write_records(tmp_path / "b", [{"n": n} for n in range(5000, 5020)])
    for start, count in [(0, 0), (0, 3), (4095, 2), (4998, 4), (5018, 9), (2**70, 1)]:
        found = lines(plait("head", tmp_path, "--start", start, "-n", count))
        assert found == [{"n": [n]} for n in range(5020)[start : start + count]]
    assert len(lines(plait("head", tmp_path))) == 10 and not list(cache_dir.iterdir())


def test_records_before_damage_are_printed(plait, tmp_path):
    path = write_records(tmp_path / "a", [{"n": n} for n in range(3)])
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert len(lines(plait("head", path, "-n", 2))) == 2
    result = plait("head", path, code=1)
    assert len(lines(result)) == 2 and "record 2" in result.stderr


def test_no_record_breaks_any_command(plait, tmp_path):
    rng = np.random.default_rng(0)
    sound = serialize_example({"a": [1, 2], "b": [b"\x89PNG\r\n\x1a\n"], "c": [0.5] * 70}, {"s": [[1], [2, 3]]})
    records = [b"", b"plain text"]
    for _ in range(300):
        changed = bytearray(sound)
        changed[rng.choice([*range(70), *range(-40, 0)])] = rng.integers(256)
        records.append(bytes(changed))
    path = write_records(tmp_path / "a", records)
    assert len(lines(plait("head", path, "-n", 999))) == len(records)
    assert "302 records" in plait("inspect", path).stdout
    assert "302 records" in plait("view", path, "-n", 999, "-o", tmp_path / "a.html").stdout
