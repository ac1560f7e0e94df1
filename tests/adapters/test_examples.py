import runpy
from pathlib import Path

import numpy as np
import pytest
from media_samples import encode_video

pytestmark = pytest.mark.heavy

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *needs, **options):
    """The held-out score and the baseline of a brief run."""
    for module in needs:
        pytest.importorskip(module)
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](quick=True, **options)


def test_the_segmenter_learns():
    iou, all_background = run("segmentation_tensorflow", "tensorflow", "PIL")
    assert iou > all_background + 0.3


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_tagger_learns(channels_first):
    precision, constant = run("tagging_keras", "keras", "sklearn", channels_first=channels_first)
    assert precision > constant + 0.3


def test_the_separator_learns():
    error, equal_shares = run("separation_torch", "torch", "av")
    assert error < 0.85 * equal_shares


def test_the_verifier_learns():
    area, pixel_distance = run("pairs_jax", "jax", "sklearn")
    assert area > pixel_distance + 0.04


def test_the_autoencoder_learns():
    error, mean_clip = run("clips_autoencoder", "torch")
    assert error < 0.5 * mean_clip


def test_the_autoencoder_learns_from_mp4_files(tmp_path):
    y, x, _ = np.ogrid[:32, :32, :1]
    for number, (left, top, *colour) in enumerate(np.random.default_rng(0).uniform(8, 24, (20, 5))):
        frames = [np.uint8(np.exp(-((x - left - t / 2) ** 2 + (y - top) ** 2) / 50) * colour * 10) for t in range(12)]
        (tmp_path / f"{number}.mp4").write_bytes(encode_video("mp4", "h264", frames))
    error, mean_clip = run("clips_autoencoder", "torch", "av", videos=tmp_path)
    assert error < 0.5 * mean_clip
