"""`FolderDataset` and `list_classes`."""

import os
import pickle
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pytest
from support import values

from plait import Dataset, FolderDataset, StateError, TensorSpec, TextLineDataset
from plait.io import list_classes
from plait.testing import check_resume


def fill(root, *names):
    """Each file holds its own name. A name that ends in a slash is a folder."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).write_bytes(os.fsencode(name))
    return root


def paths(ds):
    return [element["path"] for element in ds]


def test_elements_are_bytes_label_and_relative_path(tmp_path):
    ds = FolderDataset(fill(tmp_path, "dog/2.jpg", "cat/1.png", "dog/old/1.wav"))
    assert values(ds) == [
        {"data": b"cat/1.png", "label": 0, "path": "cat/1.png"},
        {"data": b"dog/2.jpg", "label": 1, "path": "dog/2.jpg"},
        {"data": b"dog/old/1.wav", "label": 1, "path": "dog/old/1.wav"},
    ]
    assert ds.element_spec == {
        "data": TensorSpec((), bytes),
        "label": TensorSpec((), np.int64),
        "path": TensorSpec((), str),
    }
    assert (len(ds), ds[-1]["path"], ds.batch(3)[0]["label"].dtype) == (3, "dog/old/1.wav", np.int64)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_tree_lists_as_pathlib_does(tmp_path, seed):
    rng, parts = np.random.default_rng(seed), ["a", "a-b", "a.b", "B", "é", "a b", "10", "9", "~", "c:d"]
    fill(tmp_path, *{"/".join(rng.choice(parts, rng.integers(2, 5))) + ".jpg" for _ in range(60)})
    wanted = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.jpg"))
    classes = sorted(path.name for path in tmp_path.iterdir())
    assert list_classes(tmp_path) == classes
    assert values(FolderDataset(tmp_path)) == [
        {"data": str(path).encode(), "label": classes.index(path.parts[0]), "path": str(path)} for path in wanted
    ]


def test_what_tools_leave_behind_is_passed_over(tmp_path):
    junk = "a/._1.jpg", "a/Thumbs.db", "a/.ipynb_checkpoints/1.jpg", ".ipynb_checkpoints/2.jpg", "README.txt", "a/jpg"
    fill(tmp_path, "a/1.JPG", "b/2.Jpeg", "b/looks.jpg/3.mp4", *junk)
    assert paths(FolderDataset(tmp_path)) == ["a/1.JPG", "b/2.Jpeg", "b/looks.jpg/3.mp4"]
    assert list_classes(tmp_path) == ["a", "b"]


@pytest.mark.parametrize("extensions", ["npy", ".NPY", ["npy", ".tar.gz"], {"npy"}])
def test_extensions_replace_the_usual_ones(tmp_path, extensions):
    assert paths(FolderDataset(fill(tmp_path, "1.npy", "2.jpg", "3npy"), extensions=extensions)) == ["1.npy"]


def test_an_empty_class_keeps_its_number(tmp_path):
    fill(tmp_path, "a/1.jpg", "b/", "c/1.jpg")
    assert [element["label"] for element in FolderDataset(tmp_path)] == [0, 2]


def test_classes_make_validation_match_training(tmp_path):
    fill(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg")
    assert FolderDataset(tmp_path / "val", classes=list_classes(tmp_path / "train"))[0]["label"] == 1
    assert FolderDataset(tmp_path / "train", classes=["b", "a"]).batch(2)[0]["label"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="not among classes, such as 'a'"):
        FolderDataset(tmp_path / "train", classes=["b"])


def test_with_no_sub_folders_there_is_no_label(tmp_path):
    assert values(FolderDataset(fill(tmp_path, "1.jpg"))) == [{"data": b"1.jpg", "path": "1.jpg"}]
    with pytest.raises(ValueError, match="no sub-folders"):
        FolderDataset(tmp_path, ["data", "label"])


def test_a_file_beside_the_classes_is_not_dropped_in_silence(tmp_path):
    fill(tmp_path, "a/1.jpg", "loose.jpg")
    with pytest.warns(match="1 of the files .* 'loose.jpg'"):
        assert paths(FolderDataset(tmp_path)) == ["a/1.jpg"]
    assert paths(FolderDataset(tmp_path, "path")) == ["a/1.jpg", "loose.jpg"]


def test_links_are_followed_and_a_loop_ends(tmp_path):
    root = fill(tmp_path, "train/a/1.jpg", "elsewhere/2.jpg", "val/3.jpg") / "train"
    links = {"b": tmp_path / "elsewhere", "a/self": root / "a", "a/up": tmp_path, "again": root, "a/x": root / "a/x"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert paths(FolderDataset(root)) == ["a/1.jpg", "b/2.jpg"] and list_classes(root) == ["a", "b"]


def test_a_file_that_vanishes_is_an_error_that_names_it_when_its_bytes_are_used(tmp_path):
    ds = FolderDataset(fill(tmp_path, "a/1.jpg", "a/2.jpg", "a/3.jpg"))
    (tmp_path / "a/2.jpg").unlink()
    elements = iter(ds)
    assert next(elements)["data"] == b"a/1.jpg"
    with pytest.raises(FileNotFoundError, match=r"a/2\.jpg") as caught:
        next(elements)
    assert caught.value.filename == str(tmp_path / "a/2.jpg") and next(elements)["data"] == b"a/3.jpg"
    assert paths(ds.ignore_errors()) == ["a/1.jpg", "a/3.jpg"] == paths(ds.shard(2, 0))


def test_a_broken_link_and_a_pipe_are_errors_not_gaps_or_hangs(tmp_path):
    (tmp_path / "link.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    for position, name in enumerate(["link.jpg", "pipe.jpg"]):
        with pytest.raises(OSError, match=name):
            FolderDataset(tmp_path)[position]


def test_columns_choose_and_order_what_is_read(tmp_path):
    ds = FolderDataset(fill(tmp_path, "a/1.jpg"), ["path", "label"])
    (tmp_path / "a/1.jpg").unlink()
    assert list(ds[0].items()) == [("path", "a/1.jpg"), ("label", 0)]


def test_names_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9/\xff.jpg")
    assert values(FolderDataset(fill(tmp_path, name))) == [{"data": b"caf\xe9/\xff.jpg", "label": 0, "path": name}]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"root": "missing"}, FileNotFoundError, "missing.* is not there"),
        ({"root": "a/1.jpg"}, NotADirectoryError, "is a file"),
        ({"root": ["a"]}, TypeError, "not list"),
        ({"extensions": "png"}, FileNotFoundError, r"no file that ends in \.png"),
        ({"extensions": []}, ValueError, "at least one"),
        ({"columns": ["image"]}, ValueError, "no 'image'"),
        ({"classes": ["a", "a"]}, ValueError, "twice"),
        ({"classes": {"a"}}, TypeError, "in order"),
        ({"classes": {"a": 1}}, TypeError, "in order"),
        ({"classes": [0]}, TypeError, "text"),
    ],
)
def test_misuse_is_refused_when_it_is_built(tmp_path, monkeypatch, options, error, message):
    monkeypatch.chdir(fill(tmp_path, "a/1.jpg"))
    with pytest.raises(error, match=message):
        FolderDataset(**{"root": ".", **options})


def test_it_resumes_in_another_folder_but_not_over_other_files(tmp_path):
    for root in ("one", "two"):
        fill(tmp_path / root, "a/1.jpg", "a/2.jpg", "b/3.jpg")
    check_resume(lambda: FolderDataset(tmp_path / "one").shuffle().batch(2))
    state = iter(FolderDataset(tmp_path / "one")).state_dict()
    iter(FolderDataset(tmp_path / "two")).load_state_dict(state)
    (tmp_path / "one/__MACOSX").mkdir()
    iter(FolderDataset(tmp_path / "one")).load_state_dict(state)
    (tmp_path / "one/another").mkdir()
    with pytest.raises(StateError, match="checksum of labels"):
        iter(FolderDataset(tmp_path / "one")).load_state_dict(state)
    (tmp_path / "two/a/2.jpg").rename(tmp_path / "two/b/2.jpg")
    with pytest.raises(StateError, match="checksum of paths"):
        iter(FolderDataset(tmp_path / "two")).load_state_dict(state)


def test_a_copy_keeps_the_listing_and_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, "set/a/1.jpg"))
    ds = FolderDataset("set")
    monkeypatch.chdir(fill(tmp_path, "set/a/0.jpg") / "set")
    assert (
        values(pickle.loads(pickle.dumps(ds)))
        == values(ds)
        == [{"data": b"set/a/1.jpg", "label": 0, "path": "a/1.jpg"}]
    )


def test_a_changed_file_refills_a_file_cache(tmp_path):
    root = fill(tmp_path / "set", "1.jpg")
    assert FolderDataset(root).cache(tmp_path / "cache")[0]["data"] == b"1.jpg"
    (root / "1.jpg").write_bytes(b"changed")
    with pytest.warns(match="filled again"):
        assert FolderDataset(root).cache(tmp_path / "cache")[0]["data"] == b"changed"


def test_a_listing_holds_little_more_than_the_names(tmp_path):
    for number in range(3000):
        path = Path(tmp_path, f"n{number % 3:08}", f"n{number % 3:08}_{number:06}.JPEG")
        path.parent.mkdir(exist_ok=True)
        path.touch()
    FolderDataset(tmp_path)
    tracemalloc.start()
    ds = FolderDataset(tmp_path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / len(ds) < 40


def test_a_folder_behind_a_url_reads_as_a_local_one(tmp_path):
    memory, root = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    names = "b/2.jpg", "a/deep/1.jpg", "a/._1.jpg", "a/3.jpg"
    for name in names:
        memory.pipe(f"{root}/{name}", name.encode())
    ds = FolderDataset(root)
    assert values(ds) == values(FolderDataset(fill(tmp_path, *names))) and list_classes(root) == ["a", "b"]
    memory.rm(f"{root}/a/3.jpg")
    with pytest.raises(FileNotFoundError, match=r"a/3\.jpg"):
        ds[0]
    assert len(values(ds.ignore_errors())) == 2


def test_two_dots_after_a_link_lead_where_the_system_says(tmp_path):
    fill(tmp_path, "far/inner/", "far/set/1.jpg", "set/1.jpg")
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    root = tmp_path / "link/../set"
    assert FolderDataset(root)[0]["data"] == b"far/set/1.jpg"
    assert Dataset.from_tensors("1.jpg").read_files(root=root)[0] == b"far/set/1.jpg"
    assert values(TextLineDataset(root / "1.jpg")) == [b"far/set/1.jpg"]
