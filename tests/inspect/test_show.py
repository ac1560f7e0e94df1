import sys

import numpy as np
import pytest
from media_samples import encode
from PIL import Image

import plait
from plait import Dataset
from plait._inspect.pictures import PALETTE, as_picture, as_signal, envelope

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (8, 12, 16, 3), np.uint8)
MASKS = RNG.integers(0, 3, (8, 12, 16), np.uint8)


@pytest.mark.parametrize(
    ("array", "kind", "size"),
    [
        (IMAGES[0], "image", (12, 16)),
        (IMAGES[0].transpose(2, 0, 1) / 127.5 - 1, "image", (12, 16)),
        (IMAGES[0, ..., :1], "image", (12, 16)),
        (MASKS[0], "mask", (12, 16)),
        (MASKS[0] > 0, "mask", (12, 16)),
        (MASKS[0].astype(np.int8) - 1, "mask", (12, 16)),
        (RNG.normal(size=(1, 64, 96)), "heat map", (64, 96)),
        (RNG.normal(size=(20, 33, 2)) * 1j, "heat map", (20, 33)),
        (np.array([[np.nan, np.inf], [-1e308, 1e308]]), "heat map", (2, 2)),
        (IMAGES, "clip", (38, 50)),
        (IMAGES.transpose(1, 2, 3, 0), "clip", (38, 50)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_arrays_are_told_apart(array, kind, size):
    picture = as_picture(array)
    assert (picture.kind, picture.pixels.shape, picture.pixels.dtype) == (kind, (*size, 3), np.uint8)


def test_a_long_signal_keeps_its_peaks():
    signal = np.zeros((100_000, 1))
    signal[[7, 99_999], 0] = 5, -3
    _, drawn = envelope(as_signal(signal)[:, 0], 100)
    assert (len(drawn), drawn.max(), drawn.min()) == (200, 5, -3)


def test_zipped_inputs_are_drawn_with_masks_over_their_images(tmp_path):
    paired = Dataset.from_tensor_slices({"image": IMAGES, "mask": MASKS, "name": [b"$a_$ \\frac{$"] * 8})
    ds = Dataset.zip(paired, Dataset.from_tensor_slices(MASKS)).shuffle(1).batch(2)
    figure = plait.show(ds, tmp_path / "batch.png")
    image, _, over, _, alone, _ = (np.asarray(axes.images[0].get_array()) for axes in figure.axes)
    np.testing.assert_array_equal(image, IMAGES[0])
    np.testing.assert_array_equal(alone, PALETTE[MASKS[0]])
    np.testing.assert_allclose(over, 0.45 * IMAGES[0] + 0.55 * PALETTE[MASKS[0]], atol=1)
    assert any("frac" in text.get_text() for text in figure.texts)
    assert Image.open(tmp_path / "batch.png").format == "PNG" and iter(ds).epoch == 0


def test_encoded_pictures_ragged_rows_and_unbatched_elements(tmp_path):
    rows = Dataset.from_sequence([{"png": encode(IMAGES[0]), "x": np.arange(20.0 * n)} for n in range(2)])
    for ds in (rows, rows.ragged_batch(2)):
        first, _, line = plait.show(ds, tmp_path / "rows.svg").axes
        np.testing.assert_array_equal(first.images[0].get_array(), IMAGES[0])
        np.testing.assert_array_equal(line.lines[0].get_ydata(), np.arange(20))


def test_encoded_pictures_are_drawn_as_the_decoders_give_them(tmp_path):
    grey = IMAGES[0, ..., 0]
    element = {"depth": encode(grey.astype(np.uint16) * 257), "labels": {"mask": encode(MASKS[0].astype(np.uint16))}}
    depth, mask = plait.show(Dataset.from_tensors(element), tmp_path / "a.png").axes
    np.testing.assert_array_equal(depth.images[0].get_array()[..., 0], grey)
    np.testing.assert_array_equal(mask.images[0].get_array(), PALETTE[MASKS[0]])


def test_without_a_path_no_figure_is_left_open():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    assert len(plait.show(Dataset.from_tensor_slices(IMAGES)).axes) == 6
    assert not pyplot.get_fignums()


def test_errors(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no elements"):
        plait.show(Dataset.range(0), tmp_path / "a.png")
    with pytest.raises(ValueError, match="not supported"):
        plait.show(Dataset.range(1), tmp_path / "a.docx")
    assert not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match='"plot" extra'):
        plait.show(Dataset.range(1))


@pytest.mark.parametrize(
    ("form", "box"), [("xyxy", [4, 3, 8, 9]), ("xywh", [4, 3, 4, 6]), ("yxyx", [0.25, 0.25, 0.75, 0.5])]
)
def test_views_stand_side_by_side_with_their_boxes(form, box, tmp_path):
    views = {"same": [], "flipped": [plait.image.RandomHorizontalFlip(1)]}
    ds = Dataset.from_tensors({"image": IMAGES[0], "at": [box]}).augment(
        boxes=plait.image.Boxes("at", form), views=views
    )
    left, right, same, flipped = plait.show(ds.batch(1), tmp_path / "a.png").axes
    np.testing.assert_array_equal(right.images[0].get_array(), IMAGES[0, :, ::-1])
    assert (
        np.isclose(left.get_position().y0, right.get_position().y0) and left.get_position().x1 < right.get_position().x0
    )
    assert same.lines[0].get_xydata()[[0, 2]].tolist() == [[4, 3], [8, 9]]
    assert flipped.lines[0].get_xydata()[[0, 2]].tolist() == [[8, 3], [12, 9]]


def test_stems_are_lines_and_spectrograms_stand_upright(tmp_path):
    stems = np.sin(np.arange(4000) / 9)[:, None] * np.ones((3, 1, 2), np.float32)
    (axes,) = plait.show(Dataset.from_tensors(stems), tmp_path / "a.png").axes
    assert len(axes.lines) == 6 and axes.lines[0].get_ydata().min() >= axes.lines[2].get_ydata().max()
    mels = Dataset.from_tensors(stems[..., 0].T).augment(plait.audio.LogMel(8000, 200, 100, 20))
    pixels = plait.show(mels, tmp_path / "a.png").axes[0].images[0].get_array()
    assert pixels.shape == (60, 41, 3) and pixels[:20, 20].sum(1).argmax() > 15
