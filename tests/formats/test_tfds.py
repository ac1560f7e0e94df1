"""`TFDSDataset`, on folders that the tests write themselves. test_tfds_oracle.py compares it with TFDS."""

import io
import json
import pickle
import subprocess
import sys
import wave
import zlib

import numpy as np
import pytest
from PIL import Image
from servers import Faulty
from support import plain, values
from tfds_folders import feature, group, picture, sequence, shaped, sound, tensor, write

from plait import DataLossError, Dataset, ParseError, Ragged, StateError, TensorSpec, TFDSDataset, image
from plait._formats.tfds import documents
from plait.io import ImageFeature
from plait.testing import check_resume

FORMATS = pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])


def numbered(folder, file_format="tfrecord"):
    train, test = [range(3), [], range(3, 8), range(8, 10)], [range(100, 104)]
    train, test = ([[{"n": n} for n in shard] for shard in shards] for shards in (train, test))
    return write(folder, {"n": tensor()}, file_format, train=train, test=test)


def edit_info(folder, change):
    info = json.loads((folder / "dataset_info.json").read_text())
    change(info)
    (folder / "dataset_info.json").write_text(json.dumps(info))


def numbers(dataset):
    return [element["n"] for element in values(dataset)]


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(256, size=shape, dtype=np.uint8)


@FORMATS
def test_slices_take_records_in_file_order(tmp_path, file_format):
    folder = numbered(tmp_path, file_format)
    for split, wanted in {
        "train": [*range(10)],
        "all": [*range(10), 100, 101, 102, 103],
        "test[1:3] + train[-2:]": [101, 102, 8, 9],
        "train[2:4]+train[3:5]": [2, 3, 3, 4],
        "train[:25%]": [0, 1],
        "train[25%:35%]": [2, 3],
        "train[-10%:]": [9],
        "train[2shard]": [3, 4, 5, 6, 7],
        "train[-1shard]": [8, 9],
        "train[:2shard]": [0, 1, 2],
    }.items():
        dataset = TFDSDataset(folder, split)
        assert numbers(dataset) == wanted, split
        assert [dataset[at]["n"] for at in range(len(dataset))] == wanted, split


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        ("valid", r"The splits are \['train', 'test'\]"),
        ("train[:11]", "only 10 records"),
        ("train[:101%]", "cannot pass 100"),
        ("train[3]", "A slice looks like"),
        ("train[1%:2shard]", "A slice looks like"),
        ("train[::2]", "A slice looks like"),
        ("train[1.5:]", "must be integers"),
        ("train+", "It should look like"),
        ("all[:2]", "cannot be sliced"),
        ("train[5:5]", "holds no records"),
    ],
)
def test_a_wrong_split_says_why(tmp_path, split, reason):
    with pytest.raises(ValueError, match=reason):
        TFDSDataset(numbered(tmp_path), split)


def test_a_slice_needs_only_its_own_shards(tmp_path):
    (numbered(tmp_path) / "toy-train.tfrecord-00003-of-00004").unlink()
    assert numbers(TFDSDataset(tmp_path, "train[:8]")) == [*range(8)]
    with pytest.raises(FileNotFoundError, match="00003-of-00004"):
        TFDSDataset(tmp_path, "train")


@FORMATS
@pytest.mark.parametrize(("shard", "stated"), [(0, 2), (1, 1), (2, 6), (3, 0)])
def test_shards_that_disagree_with_their_lengths_are_an_error(tmp_path, file_format, shard, stated):
    edit_info(
        numbered(tmp_path, file_format), lambda info: info["splits"][0]["shardLengths"].__setitem__(shard, stated)
    )
    for use in (lambda ds: ds, Dataset.shuffle, Dataset.ignore_errors, lambda ds: ds.batch(2).prefetch()):
        with pytest.raises(DataLossError, match=rf"0000{shard}-of-00004: .* shardLengths .* says {stated}"):
            list(use(TFDSDataset(tmp_path, "train")))


def test_the_template_names_the_shards(tmp_path):
    (numbered(tmp_path) / "test").mkdir()
    (tmp_path / "toy-test.tfrecord-00000-of-00001").rename(tmp_path / "test/00000_00001.tfrecord")
    template = "{SPLIT}/{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}"
    edit_info(tmp_path, lambda info: info["splits"][1].update(filepathTemplate=template))
    assert numbers(TFDSDataset(tmp_path, "test")) == [100, 101, 102, 103]


@pytest.mark.parametrize(
    "change",
    [
        *({"filepathTemplate": name} for name in ("../{SHARD_INDEX}", "/{SHARD_INDEX}", "*{SHARD_INDEX}", "same", 7)),
        *({"shardLengths": lengths} for lengths in ("3", [-1], [1.5], [True], [None], [2**63], ["9" * 5000])),
        {"name": "test"},
        {"name": None},
    ],
)
def test_a_malformed_split_names_the_file(tmp_path, change):
    edit_info(numbered(tmp_path), lambda info: info["splits"][0].update(change))
    with pytest.raises(DataLossError, match=r"dataset_info\.json: "):
        TFDSDataset(tmp_path, "train")


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
def test_json_that_is_cut_at_any_byte_or_too_large_names_the_file(tmp_path, name, monkeypatch):
    whole = (numbered(tmp_path) / name).read_bytes()
    for text in [*(whole[:cut] for cut in range(len(whole))), b"[]", b"\xff", b"[" * 100_000]:
        (tmp_path / name).write_bytes(text)
        with pytest.raises(DataLossError, match=name):
            TFDSDataset(tmp_path, "train")
    (tmp_path / name).write_bytes(whole + b" " * 1000)
    monkeypatch.setattr(documents, "MOST_BYTES", 1000)
    with pytest.raises(DataLossError, match=f"{name}: the file is larger than the limit"):
        TFDSDataset(tmp_path, "train")


def test_malformed_features_name_the_file(tmp_path):
    deep = tensor()
    for _ in range(30):
        deep = sequence(deep)
    wrong = [deep, 3, {}, tensor([-2]), tensor([1] * 30), tensor(dtype=4), feature("Video", video=shaped([2], "uint8"))]
    for features in [*({"x": one} for one in wrong), {"a/b": tensor(), "a": group(b=tensor())}, {"\ud800": tensor()}]:
        with pytest.raises(DataLossError, match=r"features\.json: "):
            TFDSDataset(write(tmp_path, features, train=[[{}]]), "train")


def test_other_folders_are_told_apart(tmp_path):
    folder = numbered(tmp_path / "toy/1.0.0")
    with pytest.raises(FileNotFoundError, match=r"Name the folder of one version, such as .*1\.0\.0"):
        TFDSDataset(tmp_path, "train")
    edit_info(folder, lambda info: info.update(fileFormat="riegeli"))
    with pytest.raises(ValueError, match="the shards are 'riegeli' files"):
        TFDSDataset(folder, "train")


@pytest.mark.parametrize(
    "odd",
    [
        {"pythonClassName": "mine.Tensor", "tensor": shaped((), "int64")},
        feature("Text", jsonFeature={"json": '{"use_encoder": true}'}),
        tensor(dtype="bfloat16"),
        tensor(encoding="lz4"),
        tensor([2**20, 2**20]),
        sequence(tensor([None])),
        picture(dtype="uint16"),
        picture([None, None, None]),
        sound(file_format="mp3"),
    ],
)
def test_a_feature_that_cannot_be_given_is_named_unless_columns_leave_it_out(tmp_path, odd):
    write(tmp_path, {"n": tensor(), "in": group(odd=odd)}, train=[[{"n": 1}]])
    with pytest.raises(ValueError, match=r"features\.json: the feature 'in/odd' cannot be read: .* columns"):
        TFDSDataset(tmp_path, "train")
    assert values(TFDSDataset(tmp_path, "train", ["n"])) == [{"n": 1}]


def test_columns_choose_nested_features(tmp_path):
    features = {"a": group(b=tensor(), c=group(d=tensor())), "e": tensor()}
    write(tmp_path, features, train=[[{"a/b": 1, "a/c/d": 2}]])
    assert values(TFDSDataset(tmp_path, "train", "a")) == [{"a": {"b": 1, "c": {"d": 2}}}]
    assert values(TFDSDataset(tmp_path, "train", [("a", "c")])) == [{"a": {"c": {"d": 2}}}]
    with pytest.raises(ValueError, match=r"\('a', 'x'\) is not in .* has \['b', 'c'\]"):
        TFDSDataset(tmp_path, "train", [("a", "x")])
    with pytest.raises(ParseError, match="record 0: 'e' is missing"):
        TFDSDataset(tmp_path, "train")[0]


def test_the_oldest_form_of_features_json_is_read(tmp_path):
    def older(kind, /, **content):
        return {"type": f"tensorflow_datasets.core.features.module.{kind}", "content": content}

    features = older(
        "FeaturesDict",
        type=older("Sequence", feature=older("Tensor", shape=[2], dtype="int8"), length=None),
        image=older("Image", shape=[None, None, 3], dtype="uint8", encoding_format=None),
        label=older("ClassLabel", num_classes=3),
    )
    write(tmp_path, {}, train=[[{"type": [1, 2, 3, 4], "image": encoded(noise(2, 3, 3)), "label": 2}]])
    (tmp_path / "features.json").write_text(json.dumps(features))
    wanted = {"type": [[1, 2], [3, 4]], "image": noise(2, 3, 3).tolist(), "label": 2}
    assert values(TFDSDataset(tmp_path, "train")) == [wanted]


@FORMATS
@pytest.mark.parametrize(
    ("kind", "sound_value", "wrong_value", "reason"),
    [
        (tensor([2], "uint8"), {"x": [1, 2]}, {"x": [1, 256]}, "holds 256"),
        (sequence(tensor((), "bool")), {"x": [1, 0]}, {"x": [2]}, "holds 2"),
        *(
            (tensor([2], "uint8", encoding="zlib"), {"x": zlib.compress(b"ab")}, {"x": data}, "cannot be decoded")
            for data in (b"ab", zlib.compress(b"a"), zlib.compress(b"ab")[:-1], zlib.compress(bytes(10**6)))
        ),
        *(
            (
                tensor([None, None], "uint8", encoding="bytes"),
                {"x/value": b"ab", "x/shape": [1, 2]},
                {"x/value": b"ab", "x/shape": shape},
                "cannot be decoded",
            )
            for shape in ([-1, 2], [2**40, 2**40], [2, 2])
        ),
        (picture(), {"x": encoded(noise(2, 2, 3))}, {"x": b"junk"}, "is not an image"),
        (sequence(picture([2, 2, 3])), {"x": [encoded(noise(2, 2, 3))]}, {"x": [b"junk"]}, "is not an image"),
        (
            sequence(picture()),
            {"x": [encoded(noise(2, 2, 3))]},
            {"x": [encoded(noise(2, 2, 3)), encoded(noise(3, 2, 3))]},
            "holds items that decode to different shapes",
        ),
    ],
)
def test_a_record_that_does_not_fit_is_its_own_error(tmp_path, file_format, kind, sound_value, wrong_value, reason):
    write(tmp_path, {"x": kind}, file_format, train=[[sound_value], [sound_value, wrong_value, sound_value]])
    with pytest.raises(ParseError, match=f"00001-of-00002, record 1: 'x' {reason}"):
        list(TFDSDataset(tmp_path, "train").batch(4))
    with pytest.warns(UserWarning, match="00001-of-00002"):
        assert len(list(TFDSDataset(tmp_path, "train").shuffle().ignore_errors(log_warning=True))) == 3


@pytest.mark.parametrize("after", [lambda ds: ds, lambda ds: ds.decode({"name": str})])
@pytest.mark.parametrize("rewards", [{}, {"steps/reward": [5]}])
def test_an_episode_whose_leaves_differ_in_length_is_its_own_error(tmp_path, after, rewards):
    steps = feature("Dataset", sequence={"feature": group(action=tensor(), reward=tensor()), "length": "-1"})
    episodes = [{"name": b"a", "steps/action": [1, 2], **own} for own in ({"steps/reward": [3, 4]}, rewards)]
    ds = after(TFDSDataset(write(tmp_path, {"name": tensor((), "string"), "steps": steps}, train=[episodes]), "train"))
    with pytest.raises(ParseError, match=r"record 1: 'steps/reward' has . steps, but 'steps/action' has 2"):
        list(ds.batch(2))
    assert [episode["steps"] for episode in values(ds.ignore_errors())] == [{"action": [1, 2], "reward": [3, 4]}]


@pytest.mark.parametrize("encoding", ["bytes", "zlib"])
@pytest.mark.parametrize("shape", [(), (2, 3), (None,), (None, 2), (2, None)])
@pytest.mark.parametrize("within", [None, "Sequence", "Dataset", 2])
def test_encoded_tensors_are_the_same_alone_and_together(tmp_path, encoding, shape, within):
    rng, pack = np.random.default_rng(0), zlib.compress if encoding == "zlib" else bytes
    kind = tensor(shape, "int16", encoding=encoding)
    if within:
        name, length = ("Sequence", 2) if within == 2 else (within, -1)
        kind = feature(name, sequence={"feature": kind, "length": str(length)})
    counts = [1] * 4 if within is None else [2] * 4 if within == 2 else [2, 0, 3, 1]
    rows = [
        rng.integers(-999, 999, (count, *(axis or 1 + at for axis in shape)), np.int16)
        for at, count in enumerate(counts)
    ]
    examples = [{"x": [pack(item.tobytes()) for item in row]} if len(row) else {} for row in rows]
    examples.insert(3, {"x": [pack(b"odd")] * counts[0]})
    ds = TFDSDataset(write(tmp_path, {"x": kind}, train=[examples]), "train")
    wanted = [{"x": (row if within else row[0]).tolist()} for row in rows]
    assert values(ds.select([0, 1, 2, 4])) == [plain(ds[at]) for at in (0, 1, 2, 4)] == wanted
    assert values(ds.ignore_errors()) == wanted
    with pytest.raises(ParseError, match=r"record 3: 'x' .*3 bytes|record 3: 'x' .*past the 2 bytes"):
        list(ds)
    first = next(iter(ds))["x"]
    assert not isinstance(first, np.ndarray) or (first.flags.writeable and first.dtype == np.int16)


def test_sequences_batch_to_ragged_rows(tmp_path):
    features = {"a": sequence(tensor((), "int8")), "b": sequence(sequence(tensor((), "int16", encoding="bytes")))}
    examples = [{"a": [1, 2], "b/ragged_flat_values": [b"\1\0", b"\0\1"], "b/ragged_row_lengths_0": [0, 2]}, {}]
    (batch,) = TFDSDataset(write(tmp_path, features, train=[examples]), "train").batch(2)
    assert isinstance(batch["a"], Ragged)
    assert plain(batch) == {"a": [[1, 2], []], "b": [[[], [1, 256]], []]}


@FORMATS
@pytest.mark.parametrize("shape", [(None, None, 3), (40, 48, 3)])
def test_reading_decoding_and_cropping_are_one_job(tmp_path, jobs, file_format, shape):
    data = [encoded(noise(40, 48, 3) // (n + 1), "JPEG") for n in range(4)]
    examples = [{"image": one, "label": n} for n, one in enumerate(data)]
    write(tmp_path, {"image": picture(shape), "label": tensor((), "int32")}, file_format, train=[examples])
    dataset, step = TFDSDataset(tmp_path, "train"), image.CenterCrop(16)
    assert dataset.element_spec["image"] == TensorSpec(shape, np.uint8)
    assert [element["image"] for element in TFDSDataset(tmp_path, "train", decode=False)] == data
    (wanted,) = Dataset.from_tensor_slices(data).decode(ImageFeature()).augment(step).batch(4)
    assert np.array_equal(next(iter(dataset.augment(step).batch(4)))["image"], wanted)
    jobs.clear()
    crops = dataset.shuffle().augment(image.RandomResizedCrop(8)).batch(4).at_epoch(0)
    assert crops[0]["image"].shape == (4, 8, 8, 3)
    (job,) = jobs
    assert [job.rows(name) for name in ("read", "decode_jpeg", "augment_picture")] == [4, 4, 4]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_picture_of_another_size_than_stated_keeps_its_own(tmp_path, kind):
    shapes = [(8, 8, 3), (24, 16, 3), (4, 16, 3)]
    write(tmp_path, {"x": picture(shapes[0])}, train=[[{"x": encoded(noise(*shape), kind)} for shape in shapes]])
    assert [element["x"].shape for element in TFDSDataset(tmp_path, "train")] == shapes
    with pytest.raises(ValueError, match="Cannot batch"):
        list(TFDSDataset(tmp_path, "train").batch(3))


def test_pictures_may_be_grey_with_alpha_or_deep_or_floats(tmp_path):
    deep, floats = noise(2, 6).view(np.uint16), np.array([[[1.5], [-2e30]]], np.float32)
    wanted = {"a": noise(2, 3, 2), "b": deep[..., None], "c": noise(2, 3, 1) * np.uint16(257), "d": floats}
    stored = {"a": wanted["a"], "b": deep, "c": noise(2, 3, 1)[..., 0], "d": floats.view(np.uint8)}
    features = {key: picture(value.shape, value.dtype.name) for key, value in wanted.items()}
    write(tmp_path, features, train=[[{key: encoded(pixels) for key, pixels in stored.items()}]])
    for key, found in TFDSDataset(tmp_path, "train")[0].items():
        np.testing.assert_array_equal(found, wanted[key], strict=True)


def test_encoded_sound_gives_its_integer_samples(tmp_path):
    import soundfile

    def wav(samples):
        with wave.open(data := io.BytesIO(), "wb") as file:
            file.setparams((samples.shape[1], samples.itemsize, 8000, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        return data.getvalue()

    samples = np.array([[-32768, 32767], [1, -1], [0, 12345]] * 20, np.int16)
    soundfile.write(flac := io.BytesIO(), samples, 8000, format="FLAC")
    monos = [wav(samples[:, :1]), wav(samples), wav(samples[:, :1].astype(np.int32))]
    examples = [{"mono": mono, "stereo": flac.getvalue()} for mono in monos]
    dataset = TFDSDataset(
        write(tmp_path, {"mono": sound(), "stereo": sound((None, 2), "flac")}, train=[examples]), "train"
    )
    assert plain(dataset[0]) == {"mono": samples[:, 0].tolist(), "stereo": samples.tolist()}
    assert dataset[0]["mono"].dtype == np.int64
    for at, reason in ((1, "has 2 channels"), (2, "is not 16-bit")):
        with pytest.raises(ParseError, match=f"record {at}: 'mono' {reason}"):
            dataset[at]


@pytest.mark.parametrize(("kind", "endian"), [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE")])
def test_sound_is_16_bit_by_its_samples_whatever_its_header(tmp_path, kind, endian):
    import soundfile

    samples, examples = np.array([[-32768, 32767, 1], [0, -1, 12345]], np.int16), []
    for subtype in ("PCM_16", "PCM_24", "FLOAT", "ULAW"):
        soundfile.write(file := io.BytesIO(), samples, 8000, subtype, endian, kind)
        examples.append({"x": file.getvalue()})
    examples.append({"x": examples[0]["x"][:-3]})
    dataset = TFDSDataset(write(tmp_path, {"x": sound((None, 3))}, train=[examples]), "train")
    assert plain(dataset[0]) == {"x": samples.tolist()}
    for at, reason in enumerate(["is not 16-bit"] * 3 + ["is cut short"], 1):
        with pytest.raises(ParseError, match=f"record {at}: 'x' {reason}"):
            dataset[at]


@FORMATS
def test_it_resumes_from_every_position(tmp_path, file_format):
    folder = numbered(tmp_path, file_format)
    check_resume(lambda: TFDSDataset(folder, "train[1:9]+test[:2]"))
    check_resume(lambda: TFDSDataset(folder, "all").shuffle(4, seed=0).batch(3).prefetch())
    state = iter(TFDSDataset(folder, "test[:2]")).state_dict()
    with pytest.raises(StateError, match="split"):
        iter(TFDSDataset(folder, "test[2:]")).load_state_dict(state)


@FORMATS
def test_a_file_cache_is_of_one_slice(tmp_path, file_format):
    folder = numbered(tmp_path / "data", file_format)
    for _ in range(2):
        assert numbers(TFDSDataset(folder, "test[:2]").cache(tmp_path / "kept")) == [100, 101]
    with pytest.warns(UserWarning, match="kept"):
        assert numbers(TFDSDataset(folder, "test[2:]").cache(tmp_path / "kept")) == [102, 103]


@FORMATS
def test_a_url_reads_as_the_folder_does_and_in_order_needs_one_shard_at_a_time(tmp_path, file_format):
    with Faulty() as server:
        urls = [server.put(f"toy/{path.name}", path.read_bytes()) for path in numbered(tmp_path, file_format).iterdir()]
        url = urls[0].rpartition("/")[0]
        server.faults.append(503)
        dataset = TFDSDataset(url, "train")
        server.log.clear()
        assert next(iter(dataset)) == {"n": 0}
        assert not [path for _, path, _ in server.log if "00003-of" in path]
        assert numbers(dataset) == [*range(10)]
        assert numbers(dataset.shuffle(4, seed=0)) == numbers(TFDSDataset(tmp_path, "train").shuffle(4, seed=0))


def test_real_episodes_have_a_step_axis_and_pickle(real):
    columns = [("steps", "observation", "image_0"), ("steps", "action"), "episode_metadata"]
    dataset = TFDSDataset(real / "formats/bridge_dataset/1.0.0", "train[:2]+val[-1:]", columns)
    steps = dataset[2]["steps"]
    assert (steps["observation"]["image_0"].shape, steps["action"].shape) == ((10, 64, 64, 3), (10, 7))
    assert dataset[2]["episode_metadata"]["has_image_0"].dtype == bool
    assert values(pickle.loads(pickle.dumps(dataset))) == values(dataset)


def test_neither_tfds_nor_tensorflow_is_imported(tmp_path):
    code = (
        "import sys, plait; assert len(list(plait.TFDSDataset(sys.argv[1], 'all'))) == 14\n"
        "assert not [name for name in sys.modules if name.startswith(('tensorflow', 'pyarrow', 'PIL'))]"
    )
    subprocess.run([sys.executable, "-c", code, numbered(tmp_path)], check=True)
