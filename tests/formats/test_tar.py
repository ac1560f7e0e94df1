"""`TarDataset`, against `tarfile`."""

import bz2
import gzip
import io
import itertools
import lzma
import pickle
import random
import tarfile

import numpy as np
import pytest
from PIL import Image
from support import values, write_tar

from plait import DataLossError, Dataset, ParseError, TarDataset, image
from plait.io import ImageFeature
from plait.testing import check_resume

DIALECTS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def by_tarfile(path):
    samples = {}
    with tarfile.open(path) as tar:
        for member in tar:
            folder, slash, last = member.name.rpartition("/")
            stem, _, field = last.partition(".")
            if member.isfile() and stem and field:
                key = folder + slash + stem
                samples.setdefault(key, {"__key__": key})[field] = tar.extractfile(member).read()
    return list(samples.values())


def numbered(path, numbers):
    return write_tar(path, [(f"{n}.{field}", b"%d" % (n * k)) for n in numbers for k, field in ((1, "cls"), (2, "x"))])


def assert_reads(paths, wanted):
    assert values(TarDataset(paths)) == wanted
    ds = TarDataset(paths)
    assert [ds[at] for at in reversed(range(len(ds)))] == wanted[::-1]


@pytest.mark.parametrize("name", ["compressed.tar", "mpdata.tar", "sample.tgz"])
def test_real_shards(real, name):
    assert_reads(real / "formats/tar" / name, by_tarfile(real / "formats/tar" / name))


@pytest.mark.heavy
@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_shards_that_webdataset_wrote(tmp_path, ending):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(tmp_path / f"%02d.{ending}"), maxcount=7, verbose=0) as writer:
        for n in range(20):
            writer.write({"__key__": f"a/{n}", "png": np.full((4, 4, 3), n, np.uint8), "cls": n, "info.json": [n]})
    theirs = webdataset.WebDataset(sorted(map(str, tmp_path.iterdir())), shardshuffle=False)
    assert_reads(tmp_path, [{key: one[key] for key in ("__key__", "png", "cls", "info.json")} for one in theirs])


@pytest.mark.parametrize("seed", range(12))
def test_random_shards(tmp_path, seed):
    rng, paths = random.Random(seed), [tmp_path / f"{n}.tar" for n in range(3)]
    for path in paths:
        members = [
            (f"{folder}{n}.{field}", rng.randbytes(rng.choice([0, 1, 511, 512, 513, 3000])))
            for n, folder in enumerate(rng.choices(["", "é/", "v1.0/" + "d" * 120 + "/"], k=rng.randrange(9)))
            for field in rng.sample(["jpg", "cls", "txt.gz"], rng.randint(1, 3))
        ]
        data = write_tar(path, members, rng.choice(DIALECTS)).read_bytes()
        path.write_bytes(rng.choice([bytes, gzip.compress, bz2.compress, lzma.compress])(data))
    assert_reads(paths, [sample for path in paths for sample in by_tarfile(path)])


def test_a_key_ends_at_the_first_dot_of_the_last_part(tmp_path):
    path = write_tar(tmp_path / "0.tar", [("v2.0/7.seg.png", b"m"), ("v2.0/7.jpg", b"p")])
    assert_reads(path, [{"__key__": "v2.0/7", "seg.png": b"m", "jpg": b"p"}])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_long_names_and_what_is_not_a_sample(tmp_path, dialect):
    key = "d" * 80 + "/" + "n" * 65
    with tarfile.open(tmp_path / "0.tar", "w", format=dialect) as tar:
        for name, kind in [("a.b", b"5"), ("._0.jpg", b"0"), ("0.jpg", b"0"), ("0.l", b"2"), (f"{key}.jpg", b"0")]:
            info = tarfile.TarInfo(name)
            info.type, info.size, info.mtime = kind, int(kind == b"0"), 1.5
            tar.addfile(info, io.BytesIO(b"x"))
    assert_reads(tmp_path / "0.tar", [{"__key__": "0", "jpg": b"x"}, {"__key__": key, "jpg": b"x"}])


@pytest.mark.parametrize("names", ["0.jpg 1.jpg 0.cls 1.cls", "0.jpg 0.json 0.jpg"])
def test_members_that_lie_apart_or_come_twice(tmp_path, names):
    path = write_tar(tmp_path / "bad.tar", [(name, b"x") for name in names.split()])
    with pytest.raises(DataLossError, match=r"bad\.tar.*key '0'"):
        next(iter(TarDataset(path)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_cut_is_an_error(tmp_path, pack):
    whole = write_tar(tmp_path / "0.tar", [("0.a", b"x"), ("n" * 101 + ".a", b"")]).read_bytes()[: 7 * 512]
    (tmp_path / "0.tar").write_bytes(data := pack(whole))
    assert len(TarDataset(tmp_path / "0.tar")) == 2
    for size in range(len(data)):
        (tmp_path / "0.tar").write_bytes(data[:size])
        with pytest.raises(DataLossError, match=r"0\.tar"):
            len(TarDataset(tmp_path / "0.tar"))


def test_a_damaged_header_raises_or_costs_only_its_sample(tmp_path):
    data = bytearray((path := numbered(tmp_path / "0.tar", range(4))).read_bytes())
    data[3 * 1024 + 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataLossError, match=r"0\.tar.*checksum"):
        len(TarDataset(path))
    with pytest.warns(UserWarning, match=r"0\.tar"):
        assert [sample["__key__"] for sample in TarDataset(path, on_error="skip")] == ["0", "2", "3"]


def test_archives_joined_end_to_end_lose_nothing(tmp_path):
    path = tmp_path / "0.tar"
    path.write_bytes(numbered(path, [1]).read_bytes() + numbered(path, [2]).read_bytes())
    assert [sample["__key__"] for sample in TarDataset(path)] == ["1", "2"]


@pytest.mark.parametrize(
    "needing",
    [
        lambda path: TarDataset(path, ["a", "b"]),
        lambda path: TarDataset(path).decode({"b": int}),
        lambda path: TarDataset(path).batch(3),
    ],
)
def test_needing_a_missing_field_names_the_sample(tmp_path, needing):
    path = write_tar(tmp_path / "0.tar", [(name, b"1") for name in ["p.a", "p.b", "q.a", "r.a", "r.b"]])
    with pytest.raises(ParseError, match=r"0\.tar, key q.*'b'"):
        list(needing(path))


def test_a_sample_without_a_wanted_field_can_be_skipped(tmp_path):
    path = write_tar(tmp_path / "0.tar", [(name, b"1") for name in ["p.a", "p.b", "q.a", "r.a", "r.b"]])
    kept = TarDataset(path, ["__key__", "b"]).ignore_errors()
    assert [sample["__key__"] for sample in kept] == ["p", "r"]
    with pytest.raises(ParseError, match=r"'c' is in no sample.*'a', 'b'"):
        list(TarDataset(path, ["c"]))


def test_a_member_that_does_not_decode_is_named(tmp_path):
    path = write_tar(tmp_path / "0.tar", [("a.cls", b"1"), ("b.cls", b"one")])
    with pytest.raises(ParseError, match=r"0\.tar, member b\.cls"):
        list(TarDataset(path).decode({"cls": int}).batch(2))


def test_pictures_are_read_decoded_and_augmented_in_one_job(tmp_path, jobs):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)).save(jpeg := io.BytesIO(), "JPEG")
    path = write_tar(tmp_path / "0.tar", [(f"{n}.jpg", jpeg.getvalue()) for n in range(4)])

    def recipe(ds):
        return ds.decode({"jpg": ImageFeature()}).augment(image.CenterCrop(8), seed=0).batch(4).at_epoch(0)[0]["jpg"]

    found = recipe(TarDataset(path))
    assert {"read", "decode_jpeg"} <= set(jobs[-1].kernels)
    np.testing.assert_array_equal(found, recipe(Dataset.from_tensor_slices({"jpg": [jpeg.getvalue()] * 4})))


def test_shuffles_resumes_and_pickles(tmp_path):
    paths = [numbered(tmp_path / f"{n}.tar", range(5 * n, 5 * n + 5)) for n in range(3)]
    check_resume(lambda: TarDataset(paths).batch(2))
    check_resume(lambda: TarDataset(paths).shuffle(seed=0).decode({"cls": int}).batch(2).prefetch())
    ds = pickle.loads(pickle.dumps(TarDataset(paths).decode({"cls": int}).shuffle(seed=3)))
    assert [sample["cls"] for sample in ds] == values(Dataset.range(15).shuffle(seed=3))


def test_a_bad_shard_does_not_end_the_data_under_ignore_errors(tmp_path):
    paths = [numbered(tmp_path / f"{n}.tar", [n]) for n in range(3)]
    paths[1].write_bytes(paths[1].read_bytes()[:700])
    with pytest.raises(DataLossError, match=r"1\.tar"):
        list(itertools.islice(TarDataset(paths).ignore_errors(), 9))


def test_a_shard_that_is_rewritten_is_indexed_again(tmp_path):
    for count in (2, 30):
        assert len(TarDataset(numbered(tmp_path / "0.tar", range(count)))) == count


def test_a_dataset_of_names_is_refused():
    with pytest.raises(TypeError, match="list of names"):
        TarDataset(Dataset.from_tensor_slices(["0.tar"]))


def test_skipping_gives_nothing_from_a_stream_whose_checksum_is_wrong(tmp_path):
    data = bytearray(gzip.compress(write_tar(tmp_path / "0.tar", [("0.a", b"needle"), ("1.a", b"")]).read_bytes(), 0))
    (tmp_path / "0.tar").write_bytes(data.replace(b"needle", b"noodle"))
    with pytest.warns(UserWarning, match=r"2 in .*0\.tar"):
        assert values(
            TarDataset([tmp_path / "0.tar", numbered(tmp_path / "1.tar", [7])], ["__key__"], on_error="skip")
        ) == [{"__key__": "7"}]


def test_skipping_gives_no_half_of_a_first_sample(tmp_path):
    paths = [numbered(tmp_path / f"{n}.tar", [n]) for n in range(2)]
    paths[0].write_bytes(paths[0].read_bytes()[:1024])
    with pytest.warns(UserWarning, match=r"0\.tar"):
        assert [sample["__key__"] for sample in TarDataset(paths, on_error="skip")] == ["1"]


def test_hard_links_are_passed_over_with_a_warning(tmp_path):
    (tmp_path / "0.a").write_bytes(b"x")
    (tmp_path / "1.a").hardlink_to(tmp_path / "0.a")
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        for name in ("0.a", "1.a"):
            tar.add(tmp_path / name, name)
    with pytest.warns(UserWarning, match="1 members.*--hard-dereference"):
        assert len(TarDataset(tmp_path / "0.tar")) == 1


def test_a_misspelt_column_is_no_empty_epoch(tmp_path):
    with pytest.raises(ParseError, match="'class' is in no sample"):
        values(TarDataset([numbered(tmp_path / f"{n}.tar", [n]) for n in range(2)], ["class"]).ignore_errors())
