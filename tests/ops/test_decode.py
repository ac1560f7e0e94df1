"""`decode` and `read_files`."""

import io
import json
import wave
from pathlib import Path

import numpy as np
import pytest
from media_samples import by_pillow, encode, noise, photo
from support import plain, stream, values, write_records

import plait
from plait import Dataset, FolderDataset, ParseError, Ragged, TensorSpec, TextLineDataset, TFRecordDataset
from plait.io import (
    AudioFeature,
    FixedLenFeature,
    ImageFeature,
    LabelsFeature,
    MaskFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
    serialize_tensor,
)
from plait.testing import check_resume

JPEG, PNG = encode(photo(40, 50), "JPEG"), encode(photo(40, 50, 1))


def wav(samples):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.arange(samples, dtype=np.int16).tobytes())
    return file.getvalue()


def sources(folder, strings):
    """The same strings under the key "data", from every kind of place."""
    (folder / "set").mkdir()
    for number, string in enumerate(strings):
        (folder / "set" / f"{number}.bin").write_bytes(string)
    records = TFRecordDataset(write_records(folder / "records", [{"data": string} for string in strings]))
    names = {"data": [f"{number}.bin" for number in range(len(strings))]}
    return records, {
        "folder": FolderDataset(folder / "set", "data", extensions="bin"),
        "read_files": Dataset.from_tensor_slices(names).read_files("data", root=folder / "set"),
        "an Example": records.parse({"data": FixedLenFeature((), bytes)}),
        "bare records": Dataset.zip({"data": TFRecordDataset(write_records(folder / "bare", strings))}),
        "memory": Dataset.from_tensor_slices({"data": strings}),
        "a stream": stream([{"data": string} for string in strings]),
    }


@pytest.mark.parametrize(
    ("feature", "strings"),
    [
        (ImageFeature(), [JPEG, PNG]),
        (ImageFeature((9, 7), channels=1), [PNG, JPEG, JPEG]),
        (MaskFeature(), [encode(noise(4, 5)), encode(noise(4, 5).astype(np.uint16) * 200)]),
        (AudioFeature(), [wav(80), wav(80)]),
        (RawFeature((2,), np.int16), [b"abcd", b"efgh"]),
        (RawFeature((None, 2), np.uint8), [b"abcd", b"", b"ef"]),
        (TensorFeature((None,), np.float32), [serialize_tensor([1.5]), serialize_tensor([2.5])]),
        (LabelsFeature(range(3), sep="#"), [b"0#2", b"1"]),
    ],
)
def test_the_same_bytes_give_the_same_array_from_every_source_and_from_parse(tmp_path, feature, strings):
    records, found = sources(tmp_path, strings)
    parsed = records.parse({"data": feature})
    for name, source in found.items():
        decoded = source.decode({"data": feature})
        assert values(decoded) == values(parsed), name
        assert [row["data"].dtype for row in decoded] == [row["data"].dtype for row in parsed], name
        assert values(decoded.batch(3)) == values(parsed.batch(3)) == values(source.batch(3).decode({"data": feature}))
        assert decoded.element_spec == parsed.element_spec


def test_pictures_are_pillows(tmp_path):
    ds = Dataset.from_tensor_slices([JPEG, PNG]).decode(ImageFeature())
    assert values(ds) == plain([by_pillow(JPEG), by_pillow(PNG)])
    (tmp_path / "mask.png").write_bytes(encode(mask := noise(5, 6)))
    assert np.array_equal(plait.image.decode_mask(tmp_path / "mask.png"), mask)


@pytest.mark.parametrize(
    ("kind", "dtype", "strings"),
    [
        (int, np.int64, [b"7", b" -12\r\n", b"+007", b"9223372036854775807"]),
        (float, np.float32, [b"7", b" -1.5e3\n", b"+.25", b"inf"]),
        (str, object, [b"", "é\0\n".encode()]),
    ],
)
def test_numbers_and_text_are_read_as_python_reads_them(kind, dtype, strings):
    batch = Dataset.from_tensor_slices(strings).decode(kind).batch(9)[0]
    assert batch.dtype == dtype and batch.tolist() == [kind(string.decode()) for string in strings]


@pytest.mark.parametrize(
    ("decoder", "good", "bad"),
    [
        *((int, b"1", bad) for bad in (b"", b"1.5", b"1 2", b"+-1", b"9223372036854775808", b"1\0")),
        *((float, b"1", bad) for bad in (b"", b"1,5", b"one")),
        (str, b"a", b"\xff"),
        (json.loads, b"1", b"{"),
        (ImageFeature(), JPEG, b"text"),
        (ImageFeature((8, 8)), JPEG, JPEG[:900] + JPEG[-2:]),
        (MaskFeature(), encode(noise(3, 3)), PNG),
        (RawFeature((2,), np.uint8), b"ab", b"abc"),
    ],
)
def test_a_failure_is_that_elements_parse_error_and_names_its_place(tmp_path, decoder, good, bad):
    places = {"folder": r"1\.bin: ", "read_files": r"1\.bin: ", "an Example": "records, record 1: "}
    for name, source in sources(tmp_path, [good, bad, good])[1].items():
        decoded = source.decode({"data": decoder})
        elements = iter(decoded)
        next(elements)
        with pytest.raises(ParseError, match=places.get(name, "record 1: ") + "'data' "):
            next(elements)
        assert len(list(elements)) == 1 and len(list(decoded.ignore_errors())) == 2


def test_a_failure_in_bare_bytes_has_no_feature():
    for decoder in (ImageFeature(), int, json.loads):
        with pytest.raises(ParseError, match=r"^record 0: the data (is|cannot)") as caught:
            Dataset.from_tensors(b"x").decode(decoder)[0]
        assert caught.value.feature is None


def test_keys_can_be_indices_and_paths_and_the_rest_is_kept():
    ds = Dataset.from_tensors((b"1", {"a": b"2", "b": b"3"}, b"4"))
    assert plain(ds.decode({(1, "a"): int, -1: float})[0]) == (b"1", {"a": 2, "b": b"3"}, 4.0)


def test_a_function_may_return_a_structure_which_later_stages_see_into(tmp_path):
    rows = [{"meta": json.dumps({"n": n, "box": [n, 1]}), "image": JPEG} for n in range(3)]
    records = TFRecordDataset(write_records(tmp_path / "a", rows)).parse()
    ds = records.decode({"meta": json.loads, "image": ImageFeature()})
    assert ds.element_spec["image"].shape == (None, None, 3) and ds.element_spec["meta"]["box"].shape == (2,)
    assert plain(ds.random_crop((4, 4)).batch(3).at_epoch(0)[0]["meta"]) == {
        "n": [0, 1, 2],
        "box": [[0, 1], [1, 1], [2, 1]],
    }
    own = records.decode({"image": lambda data: {"pixels": by_pillow(data)}})
    assert own.random_crop((4, 4), keys=[("image", "pixels")]).at_epoch(0)[0]["image"]["pixels"].shape == (4, 4, 3)


def test_a_function_may_refill_one_buffer():
    buffer = np.zeros(1, np.uint8)
    ds = Dataset.from_tensor_slices([b"a", b"b"]).decode(lambda data: buffer.fill(data[0]) or buffer)
    assert ds.batch(2)[0].tolist() == [[97], [98]]


def test_a_list_of_bytes_gives_a_leading_axis(tmp_path):
    rows = [{"frames": [JPEG, PNG], "n": [b"1", b"2", b"3"]}, {"frames": [PNG, PNG], "n": []}]
    spec = {"frames": FixedLenFeature((2,), bytes), "n": VarLenFeature(bytes)}
    parsed = TFRecordDataset(write_records(tmp_path / "a", rows)).parse(spec)
    decoders = {"frames": ImageFeature(), "n": int}
    for ds in (
        parsed.decode(decoders).batch(2),
        parsed.batch(2).decode(decoders),
        parsed.batch(2).cache().decode(decoders),
    ):
        batch = ds[0]
        assert (
            isinstance(batch["n"], Ragged)
            and plain(batch["n"]) == [[1, 2, 3], []]
            and batch["n"].values.dtype == np.int64
        )
        assert plain(batch["frames"]) == [plain(list(map(by_pillow, row["frames"]))) for row in rows]
        assert ds.element_spec["frames"] == TensorSpec((None, 2, None, None, 3), np.uint8)
        assert repr(ds.element_spec["n"]) == "RaggedSpec(shape=(None, None), dtype=int64)"
    assert values(stream([[b"1"], []]).decode(int)) == [[1], []]


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        ({}, ValueError, "empty"),
        (int, ValueError, "needs keys"),
        ({"missing": int}, ValueError, "'missing' is not in the elements"),
        ({"n": int}, TypeError, r"needs element\['n'\] to be bytes"),
        ({"path": ImageFeature()}, TypeError, "call read_files first"),
        ({"pair": int}, ValueError, "holds several"),
        ({"x": int, ("x",): str}, ValueError, "twice"),
        ({"x": ImageFeature}, TypeError, r"ImageFeature\(\.\.\.\)"),
        ({"x": FixedLenFeature((), np.int64)}, TypeError, "use parse"),
        ({"x": ImageFeature(channels=2)}, ValueError, "channels"),
    ],
)
def test_misuse_is_refused_when_the_pipeline_is_built(features, error, message):
    with pytest.raises(error, match=message):
        Dataset.from_tensors({"x": b"1", "n": 1, "path": "a.jpg", "pair": (b"", b"")}).decode(features)


def test_a_value_that_is_not_bytes_fails_alone():
    ds = stream([b"1", None, bytearray(b"3")]).decode(int)
    assert values(ds.ignore_errors()) == [1, 3]
    with pytest.raises(TypeError, match=r"record 1: decode needs element to be bytes"):
        list(ds)


@pytest.fixture
def files(tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(name.encode() * 2)
    return tmp_path


def test_read_files_takes_every_kind_of_name(files, monkeypatch):
    monkeypatch.chdir(files)
    monkeypatch.setenv("HOME", str(files))
    names = ["a", b"b", files / "c", (files / "a").as_uri(), "~/b", np.str_("c")]
    assert values(Dataset.from_sequence(names).read_files()) == [b"aa", b"bb", b"cc"] * 2
    assert values(Dataset.list_files(files / "*", shuffle=False).read_files()) == [b"aa", b"bb", b"cc"]


def test_root_is_for_relative_paths_and_lists_are_kept(files):
    rows = {"one": ["a", str(files / "b")], "two": [["a", "b"], ["c", "c"]], "name": ["a", "b"]}
    assert values(Dataset.from_tensor_slices(rows).read_files(["one", "two"], root=files)) == [
        {"one": b"aa", "two": [b"aa", b"bb"], "name": "a"},
        {"one": b"bb", "two": [b"cc", b"cc"], "name": "b"},
    ]


def test_only_the_files_that_are_used_are_read(files):
    ds = stream(["a", "missing", "c", 7]).read_files(root=files)
    assert values(ds.shard(2, 0)) == values(ds.ignore_errors()) == [b"aa", b"cc"]
    with pytest.raises(FileNotFoundError, match="missing"):
        list(ds)
    with pytest.raises(TypeError, match="not int"):
        list(ds.skip(3))


def test_urls_and_paths_can_be_mixed(files):
    pytest.importorskip("fsspec").filesystem("memory").pipe("/read_files/far", b"12")
    ds = Dataset.from_tensor_slices(["memory://read_files/far", str(files / "a")]).read_files()
    assert values(ds) == [b"12", b"aa"]
    assert values(Dataset.from_tensors("far").read_files(root="memory://read_files").decode(int)) == [12]
    with pytest.raises(ParseError, match="memory://read_files/far: the data"):
        ds.decode(ImageFeature())[0]


def test_read_files_refuses_what_is_no_name():
    with pytest.raises(TypeError, match="a path or URL"):
        Dataset.range(3).read_files()
    with pytest.raises(ValueError, match="needs keys"):
        Dataset.from_tensors({"a": "x"}).read_files()


NAMES = {
    "a list": lambda files: Dataset.from_tensor_slices(["a", "b"]),
    "a sequence": lambda files: Dataset.from_sequence(["a", "b"]),
    "lines": lambda files: TextLineDataset(files / "names"),
    "a filter": lambda files: TextLineDataset(files / "names").filter(bool),
    "no end": lambda files: TextLineDataset(files / "names").repeat(),
}


@pytest.mark.parametrize("names", NAMES)
def test_a_changed_file_refills_a_file_cache(files, names):
    def make():
        return NAMES[names](files).read_files(root=files).take(2).cache(files / "cache")

    (files / "names").write_text("a\nb\n")
    assert values(make()) == values(make()) == [b"aa", b"bb"]
    (files / "b").write_bytes(b"new")
    with pytest.warns(match="filled again"):
        assert values(make()) == [b"aa", b"new"]


def test_a_file_cache_warns_of_names_that_it_cannot_see(files):
    with pytest.warns(match="will not notice changes"):
        assert values(Dataset.range(2).map("ab".__getitem__).read_files(root=files).cache(files / "cache")) == [
            b"aa",
            b"bb",
        ]


def test_a_recipe_resumes(tmp_path):
    folder = sources(tmp_path, [JPEG, PNG] * 3)[1]["folder"]
    check_resume(lambda: folder.shuffle().decode({"data": ImageFeature()}).random_crop((8, 8)).batch(2).prefetch())


def test_an_error_in_a_list_or_a_batch_of_files_names_the_file(tmp_path):
    for name, text in {"a": b"1", "b": b"2", "c": b"three", "d": b"4"}.items():
        (tmp_path / name).write_bytes(text)
    for names in (Dataset.from_tensor_slices([*"abcd"]).batch(4), Dataset.from_sequence([["a"], [], [*"bcd"]])):
        for decoder in (int, json.loads):
            with pytest.raises(ParseError) as caught:
                list(names.read_files(root=tmp_path).decode(decoder))
            assert caught.value.path == str(tmp_path / "c")


def test_an_empty_list_batches_beside_what_a_function_made():
    assert values(stream([[], [b"1", b"2"]]).decode(json.loads).padded_batch(2)) == [[[0, 0], [1, 2]]]


@pytest.mark.skipif(not Path("/proc/version").exists(), reason="needs Linux's /proc")
def test_a_file_whose_size_is_given_as_zero_is_read_whole():
    assert Dataset.from_tensors("/proc/version").read_files()[0] == Path("/proc/version").read_bytes()
