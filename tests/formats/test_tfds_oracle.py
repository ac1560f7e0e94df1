"""`TFDSDataset` against TFDS itself, on folders that it wrote."""

import io
import os

import numpy as np
import pytest

from plait import Ragged, TFDSDataset
from plait._core import structure
from plait._core.specs import fits, spec_of_leaf

pytestmark = pytest.mark.heavy
FORMATS = ["tfrecord", "array_record"]
COUNT = 6


@pytest.fixture(scope="module")
def tfds():
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds


def cases(tfds):
    """Each feature, with what makes its value from a generator and the example's number."""
    f = tfds.features

    def numbers(shape, dtype):
        def make(rng, n):
            axes = [n % 3 + at + 1 if axis is None else axis for at, axis in enumerate(shape)]
            if np.dtype(dtype).kind in "iu":
                return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, axes, dtype, endpoint=True)
            return np.asarray(rng.random(axes) < 0.5 if dtype is np.bool_ else rng.normal(size=axes), dtype)

        return make

    def tensor(shape, dtype, encoding="none"):
        return f.Tensor(shape=shape, dtype=dtype, encoding=encoding), numbers(shape, dtype)

    def picture(shape, dtype=np.uint8):
        return f.Image(shape=shape, dtype=dtype), numbers(shape, dtype)

    def many(inner, length=None, kind=f.Sequence, vary=False):
        feature, make = inner
        return kind(feature, length=length), lambda rng, n: [make(rng, n + at * vary) for at in range(length or n % 4)]

    def group(**parts):
        return {k: v[0] for k, v in parts.items()}, lambda rng, n: {k: v[1](rng, n) for k, v in parts.items()}

    def optional(feature, value):
        return feature, lambda rng, n: value if n % 2 else None

    text = f.Text(), lambda rng, n: "é\0x" * n
    box = f.BBoxFeature(), lambda rng, n: f.BBox(0.1, 0.2, 0.5 + n / 20, 0.9)
    label = f.ClassLabel(names=["a", "b", "c"]), lambda rng, n: "abc"[n % 3]
    dtypes = [np.bool_, np.float16, np.float32, np.float64]
    dtypes += [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
    return group(
        **{np.dtype(dtype).name: tensor((2,), dtype) for dtype in dtypes},
        **{
            f"{encoding}_{at}": tensor(shape, dtype, encoding)
            for encoding in ("bytes", "zlib")
            for at, (shape, dtype) in enumerate(
                [((), np.float64), ((2, 3), np.bool_), ((None, 2), np.uint64), ((2, None), np.int16)]
            )
        },
        **{"a/b": text},
        number=(f.Scalar(np.int32), lambda rng, n: n),
        rows=tensor((None, 2), np.int32),
        columns=tensor((2, None), np.float64),
        shaped=tensor((None, None, 2), np.float32, "bytes"),
        shaped_zlib=tensor((None, None), np.uint8, "zlib"),
        words=(f.Tensor(shape=(2,), dtype=np.str_), lambda rng, n: ["a" * n, "b"]),
        maybe=optional(f.Scalar(np.int32, optional=True), 3),
        maybe_floats=optional(f.Tensor(shape=(2,), dtype=np.float32, optional=True), [1.0, 2.0]),
        maybe_text=optional(f.Tensor(shape=(), dtype=np.str_, optional=True), "x"),
        label=label,
        box=box,
        rgb=picture((None, None, 3)),
        grey=picture((4, 5, 1)),
        rgba=picture((3, 3, 4)),
        deep=picture((None, None, 1), np.uint16),
        depth=picture((3, 4, 1), np.float32),
        mask=(f.LabeledImage(labels=256), numbers((None, None, 1), np.uint8)),
        video=(f.Video((None, 4, 6, 3)), numbers((None, 4, 6, 3), np.uint8)),
        clip=(f.Video((2, None, None, 1)), numbers((2, None, None, 1), np.uint8)),
        sound=(f.Audio(sample_rate=8000), numbers((None,), np.int64)),
        stereo=(f.Audio(shape=(None, 2), dtype=np.int16), numbers((None, 2), np.int16)),
        pair=(f.Translation(["fr", "en"]), lambda rng, n: {"en": "cat" * n, "fr": "chat"}),
        versions=(f.TranslationVariableLanguages(["fr", "en"]), lambda rng, n: {"en": "cat", "fr": ["chat"] * n}),
        objects=many(group(box=box, label=label, name=text, crop=picture((2, 3, 3)), flag=tensor((), np.bool_))),
        three=many(tensor((2,), np.int8), 3),
        three_lists=many(tensor((None,), np.int64), 3),
        packed=many(tensor((2,), np.float64, "zlib")),
        packed_shapes=many(tensor((None, None), np.int32, "bytes"), 2),
        nested=many(many(tensor((2,), np.int32), vary=True), vary=True),
        nested_deep=many(many(many(text, vary=True), vary=True), vary=True),
        nested_pictures=many(many(picture((2, 2, 3))), vary=True),
        nested_packed=many(many(tensor((3,), np.uint8, "bytes")), vary=True),
        steps=many(
            group(
                action=tensor((3,), np.float64),
                seen=group(image=picture((4, 4, 3)), said=many(text)),
                points=tensor((None, 2), np.float32, "zlib"),
            ),
            kind=f.Dataset,
            vary=True,
        ),
    )


def write(tfds, root, file_format, features, splits, shards):
    class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        # It has no package, and so no checksums or other files to be looked for.
        code_path, url_infos = None, {}

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {name: self._generate_examples(examples) for name, examples in splits.items()}

        def _generate_examples(self, examples):
            return enumerate(examples)

    builder = Toy(data_dir=root, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    )
    return builder.data_dir


def read(tfds, folder, split, **more):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return list(tfds.as_numpy(tfds.builder_from_directory(folder).as_dataset(split, read_config=config, **more)))


def assert_same(ours, theirs, where):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}/{key}")
    elif hasattr(theirs, "row_splits"):
        assert isinstance(ours, Ragged), where
        assert_same(ours.row_splits, np.asarray(theirs.row_splits), where)
        assert_same(
            ours.values, theirs.values if hasattr(theirs.values, "row_splits") else theirs.values.numpy(), where
        )
    elif isinstance(theirs, bytes):
        assert ours == theirs, where
    elif isinstance(theirs, np.ndarray | np.generic):
        np.testing.assert_array_equal(ours, theirs, where, strict=True)
    else:
        steps = list(theirs)
        assert {len(leaf) for _, leaf in structure.leaves(ours)} == {len(steps)}, where
        for at, step in enumerate(steps):
            assert_same(structure.map_leaves(lambda leaf, at=at: leaf[at], ours), step, f"{where}[{at}]")


def assert_all_same(dataset, wanted):
    assert len(dataset) == len(wanted)
    for at, (ours, theirs) in enumerate(zip(dataset, wanted, strict=True)):
        assert_same(ours, theirs, f"in order {at}")
    for at in np.random.default_rng(0).permutation(len(wanted))[:COUNT]:
        assert_same(dataset[at], wanted[at], f"at {at}")


@pytest.fixture(scope="module")
def every(tfds, tmp_path_factory):
    """A folder in each format, and what TFDS reads. It has no as_dataset for ArrayRecord, but writes the same order."""
    (features, make), root = cases(tfds), tmp_path_factory.mktemp("every")
    examples = [make(np.random.default_rng(n), n) for n in range(COUNT)]
    folders = {name: write(tfds, root / name, name, features, {"train": examples}, 2) for name in FORMATS}
    wanted = read(tfds, folders["tfrecord"], "train")
    return folders, [{**example, "steps": list(example["steps"])} for example in wanted]


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_feature_reads_as_tfds_reads_it(every, file_format):
    folders, wanted = every
    assert_all_same(TFDSDataset(folders[file_format], "train"), wanted)


def test_the_spec_covers_every_element(every):
    dataset = TFDSDataset(every[0]["tfrecord"], "train")
    specs = dict(structure.leaves(dataset.element_spec))
    assert (specs["grey",].shape, specs["video",].shape) == ((4, 5, 1), (None, 4, 6, 3))
    for element in dataset:
        for path, leaf in structure.leaves(element):
            found = spec_of_leaf(leaf)
            assert fits(found.shape, specs[path].shape), path
            assert found.dtype == specs[path].dtype, path
            assert getattr(found, "ragged_rank", 0) == getattr(specs[path], "ragged_rank", 0), path


def test_the_older_form_of_features_json_reads_the_same(tfds, every, tmp_path):
    import json
    import shutil

    folder = shutil.copytree(every[0]["tfrecord"], tmp_path / "older")
    (folder / "features.json").write_text(json.dumps(tfds.builder_from_directory(folder).info.features.to_json()))
    assert_all_same(TFDSDataset(folder, "train"), every[1])


@pytest.mark.filterwarnings("ignore:::pydub")
def test_sound_files_read_as_tfds_reads_them(tfds, tmp_path):
    pytest.importorskip("pydub")
    import soundfile

    def wav(length, channels):
        samples = np.random.default_rng(length).integers(-32768, 32768, (length, channels), np.int16)
        soundfile.write(file := io.BytesIO(), samples, 8000, format="WAV")
        return io.BytesIO(file.getvalue())

    kinds = {
        "stored": {},
        "packed": {"encoding": "zlib", "shape": (None, 2), "dtype": np.int16},
        "lazy": {"lazy_decode": True},
        "lazy_stereo": {"lazy_decode": True, "shape": (None, 2), "dtype": np.float32},
    }
    features = {name: tfds.features.Audio(file_format="wav", **more) for name, more in kinds.items()}
    examples = [{name: wav(n, len(one.shape)) for name, one in features.items()} for n in (1, 50, 3000)]
    folder = write(tfds, tmp_path, "tfrecord", features, {"train": examples}, 1)
    assert_all_same(TFDSDataset(folder, "train"), read(tfds, folder, "train"))


def test_real_episodes_read_as_tfds_reads_them(tfds, real):
    import tensorflow as tf

    folder = real / "formats/bridge_dataset/1.0.0"
    # By default TensorFlow takes a faster and rougher way through a JPEG.
    exact = tfds.decode.make_decoder()(lambda data, _: tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"))
    for decode, decoder in ((True, exact), (False, tfds.decode.SkipDecoding)):
        decoders = {"steps": {"observation": {f"image_{n}": decoder() for n in range(4)}}}
        split = "train" if decode else "val[-3:]"
        wanted = [{**one, "steps": list(one["steps"])} for one in read(tfds, folder, split, decoders=decoders)]
        assert_all_same(TFDSDataset(folder, split, decode=decode), wanted)


@pytest.mark.parametrize("file_format", FORMATS)
def test_slices_take_what_tfds_takes(tfds, tmp_path, file_format):
    splits = {"train": [{"n": n} for n in range(50)], "test-b": [{"n": -n} for n in range(1, 11)]}
    folder = write(tfds, tmp_path, file_format, {"n": np.int64}, splits, 4)
    builder = tfds.builder_from_directory(folder)
    stored = {name: [example["n"] for example in TFDSDataset(folder, name)] for name in splits}
    names = {os.fspath(path): name for name in splits for path in builder.info.splits[name].filepaths}
    slices = "all test-b+train train[:7] train[-7:] train[3:-20] train[1_0:] train[0:50%] train[:33.3%]"
    slices += " train[2shard] train[-1shard] train[1shard:3shard] train[:-1shard] train[-3shard:] train[2shard:9shard]"
    percents = [f"train[{p}%:]+test-b[:{p}%]" for p in (*range(0, 100, 5), 1, 3, 99, -1, -3, -5, -15, -25, -100)]
    for split in [*slices.split(), *percents, "train[:2] + train[1:3]", "train[9:3]+test-b"]:
        wanted = []
        for part in builder.info.splits[split].file_instructions:
            info = builder.info.splits[names[part.filename]]
            first = sum(info.shard_lengths[: list(map(os.fspath, info.filepaths)).index(part.filename)]) + part.skip
            wanted += stored[info.name][first : first + part.take]
        assert [example["n"] for example in TFDSDataset(folder, split)] == wanted, split
    split = "train[30%:]+test-b[:5]"
    theirs = read(tfds, folder, split) if file_format == "tfrecord" else builder.as_data_source(split)
    assert [example["n"] for example in TFDSDataset(folder, split)] == [example["n"] for example in theirs]
