import functools

import numpy as np
import pytest
from media_samples import encode, encode_video, gap, photo, pillow_resize

from plait import ParseError
from plait._media import timeline
from plait.video import load

FRAMES = np.stack([photo(48, 64, seed) for seed in range(40)])
FORMATS = {
    "lossless": ("matroska", "ffv1", FRAMES, "bgr0"),
    "mp4": ("mp4", "mpeg4", FRAMES),
    "mkv": ("matroska", "mpeg4", FRAMES),
    "ts": ("mpegts", "mpeg2video", FRAMES),
    "avi": ("avi", "mpeg4", FRAMES),
}


@functools.cache
def sample(name):
    return encode_video(*FORMATS[name])


def test_lossless_frames_come_back_exactly(tmp_path):
    (path := tmp_path / "clip.txt").write_bytes(sample("lossless"))
    clip = load(path)
    assert clip.dtype == np.uint8 and clip.flags.carray and np.array_equal(clip, FRAMES)
    assert gap(load(path, (20, 30)), np.stack([pillow_resize(frame, (20, 30)) for frame in FRAMES])).max() <= 1
    assert gap(load(path, channels=1)[..., 0], FRAMES @ [0.299, 0.587, 0.114]).max() < 2
    assert np.array_equal(load(path, channels=4)[..., :3], FRAMES)


@pytest.mark.parametrize("name", FORMATS)
def test_a_span_is_those_frames_of_the_whole(name):
    whole = load(sample(name))
    assert gap(whole, FRAMES).mean() < 20 < gap(whole[1:], FRAMES[:-1]).mean()
    for first in range(0, 42, 3):
        assert np.array_equal(load(sample(name), offset=first / 30, frames=3), whole[first : first + 3]), first
    assert np.array_equal(load(sample(name), offset=0.31, duration=0.5, step=4), whole[10:25:4])
    assert np.array_equal(load(sample(name), frames=3, step=5), whole[:11:5])
    assert load(sample(name), (4, 5), offset=1e9).shape == (0, 4, 5, 3)


@pytest.mark.parametrize(("name", "most"), [("mp4", 14), ("mkv", 14), ("ts", 30), ("avi", 30)])
def test_an_offset_seeks(name, most, monkeypatch):
    decoded, frames = [], timeline._decoded
    monkeypatch.setattr(timeline, "_decoded", lambda packet: decoded.append(0) or frames(packet))
    assert len(load(sample(name), offset=35 / 30, frames=2)) == 2
    assert len(decoded) <= most


def test_broken_video_is_a_parse_error(tmp_path):
    cut = [sample(name)[: len(sample(name)) // 2] for name in ("mp4", "avi", "mkv")]
    for data in (b"", b"<html>Not found</html>", *cut):
        (path := tmp_path / "clip").write_bytes(data)
        with pytest.raises(ParseError, match=r"clip: the file is (not video|cut short)"):
            load(path, frames=1)


def test_frames_past_the_pixel_limit_are_refused():
    data = bytearray(encode(FRAMES[0], "GIF"))
    data[6:10] = (9000).to_bytes(2, "little") * 2
    with pytest.raises(ParseError, match="limit"):
        load(data)


@pytest.mark.parametrize("options", [{"frames": 0}, {"step": 0}, {"offset": -1}, {"channels": 2}, {"stream": 1}])
def test_wrong_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load(sample("mp4"), **options)
