"""`VideoFeature` and `RandomClip`."""

import numpy as np
import pytest
from draws import augmented, element_draws
from media_samples import encode_video, photo
from support import write_records

from plait import Dataset, ParseError, TFRecordDataset, image, video
from plait._media import movie
from plait.io import VideoFeature

FRAMES = [np.roll(photo(32, 48), 2 * time, axis=1) for time in range(41)]
KINDS = [
    ("mp4", "h264"),
    ("mp4", "mpeg4"),
    ("matroska", "h264"),
    ("webm", "libvpx-vp9"),
    ("avi", "mpeg4"),
    ("mpegts", "h264"),
]


@pytest.mark.parametrize(("kind", "codec"), KINDS)
@pytest.mark.parametrize(("frames", "step"), [(4, 1), (3, 7), (1, 1), (41, 1), (9, 6), (50, 1)])
def test_a_clip_of_a_file_is_that_of_the_whole_video(kind, codec, frames, step):
    data = encode_video(kind, codec, FRAMES)
    videos, whole = Dataset.from_sequence([data] * 5).decode(VideoFeature((16, 24))), video.load(data, (16, 24))
    assert np.array_equal(videos[0], whole) and len(whole) == 41
    clips = videos.augment(video.RandomClip(frames, step), seed=0)
    assert clips.element_spec.shape == (frames, 16, 24, 3)
    for clip in clips:
        start = next(time for time in range(41) if np.array_equal(whole[time], clip[0]))
        assert np.array_equal(clip, whole[np.minimum(start + step * np.arange(frames), 40)])
        assert start == 0 or start + step * (frames - 1) <= 40


def test_the_start_follows_its_formula():
    clips = augmented(np.arange(30).reshape(30, 1, 1, 1), video.RandomClip(4, 3))
    assert [clip.flat[0] for clip in clips] == [
        next_draws.part(0).below(0, 21) for next_draws, _ in zip(element_draws("augment", 0), clips, strict=False)
    ]


def test_only_the_clip_is_converted_and_records_give_the_same(tmp_path, monkeypatch):
    data, calls, pixels = encode_video("mp4", "h264", FRAMES), [], movie._pixels
    monkeypatch.setattr(movie, "_pixels", lambda *arguments: calls.append(1) or pixels(*arguments))
    records = TFRecordDataset(write_records(tmp_path / "a", [{"video": data}])).parse({"video": VideoFeature()})
    steps = video.RandomClip(3, 2), image.RandomResizedCrop(8), image.Normalize(0.5, 0.5, channels_first=True)
    assert next(iter(records.augment(*steps)))["video"].shape == (3, 3, 8, 8) and len(calls) == 3
    assert np.array_equal(records[0]["video"], video.load(data))


def test_views_of_a_video_draw_their_own_clips():
    videos = Dataset.from_tensors(encode_video("mp4", "h264", FRAMES)).decode(VideoFeature())
    views = next(iter(videos.augment(views={name: [video.RandomClip(2)] for name in "abc"}, seed=0)))
    starts = {
        next(time for time in range(41) if np.array_equal(videos[0][time : time + 2], clip)) for clip in views.values()
    }
    assert len(starts) > 1


@pytest.mark.parametrize("data", [b"", b"not a video", encode_video("mp4", "h264", FRAMES)[:-700]])
def test_a_broken_video_names_its_file(data, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(data)
    videos = Dataset.from_tensors(str(tmp_path / "bad.mp4")).read_files().decode(VideoFeature())
    with pytest.raises(ParseError, match=r"bad\.mp4"):
        list(videos.augment(video.RandomClip(2)))


def test_a_clip_with_no_frames_is_an_error():
    with pytest.raises(ValueError, match=r"Element 0: .* is empty"):
        augmented(np.zeros((0, 4, 4, 3), np.uint8), video.RandomClip(2))
