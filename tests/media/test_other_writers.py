import io

import numpy as np
import pytest
import soundfile
from media_samples import encode_sound, flipped, tones

from plait import ParseError
from plait._media import flac
from plait.audio import info, load

RATE = 16000


def written(samples, kind, subtype, seed=0, channels=1, **options):
    values = tones(samples / RATE, RATE, channels) / 2**15
    values += np.random.default_rng(seed).normal(0, 0.02, values.shape)
    soundfile.write(file := io.BytesIO(), values, RATE, subtype, format=kind, **options)
    return file.getvalue()


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def check(data, expected):
    assert np.array_equal(load(data)[0], expected)
    for start in np.random.default_rng(0).integers(0, len(expected), 6):
        assert np.array_equal(load(data, offset=start / RATE, duration=0.5)[0], expected[start : start + RATE // 2])


@pytest.mark.parametrize("seconds", [(2, 2), (3, 20), (20, 3), (12, 12), (6, 6, 6, 6), (0.1, 20), (3, 0.01)])
def test_joined_flacs_are_each_sound_in_turn(seconds):
    parts = [written(length * RATE, "FLAC", "PCM_16", seed) for seed, length in enumerate(seconds)]
    check(b"".join(parts), np.concatenate([by_soundfile(part) for part in parts]))


def test_joined_flacs_may_differ_in_depth_and_tags_but_not_be_cut():
    first, second = written(50000, "FLAC", "PCM_16"), written(40000, "FLAC", "PCM_24")
    for tag in (b"", b"ID3\3\0\0\0\0\0\x10" + bytes(16)):
        check(first + tag + second, np.concatenate([by_soundfile(first), by_soundfile(second)]))
    with pytest.raises(ParseError, match="cut short"):
        load(first[: first.rindex(b"\xff\xf8", 0, -9000)] + second)


@pytest.mark.parametrize("samples", [4096 * 150, 600_000])
def test_a_plain_flac_is_not_searched_for_joins(samples, monkeypatch):
    monkeypatch.setattr(flac, "_OPENING", None)
    for data in (written(samples, "FLAC", "PCM_16"), encode_sound("flac", "flac", RATE, tones(samples / RATE, RATE))):
        assert np.array_equal(load(data, offset=30, duration=1)[0], by_soundfile(data)[30 * RATE : 31 * RATE])


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
def test_chained_ogg_files_are_each_sound_in_turn(codec):
    parts = [written(20000 + 999 * seed, "OGG", codec, seed, compression_level=seed / 3) for seed in range(3)]
    data, (whole, rate) = b"".join(parts), load(b"".join(parts))
    assert np.array_equal(whole, np.concatenate([load(part)[0] for part in parts]))
    for offset in (0, 1, 2, 3):
        assert np.array_equal(load(data, offset=offset, duration=0.5)[0], whole[offset * rate :][: rate // 2])
    with pytest.raises(ParseError, match="damaged"):
        load(flipped(data, len(data) - len(parts[2]) - 500))
    with pytest.raises(ParseError):
        load(parts[0] + written(20000, "OGG", codec, channels=2))


@pytest.mark.parametrize("samples", [100, 4096, 8192, 9344, 48000])
def test_alac_in_caf_is_whole(samples):
    ours = tones(samples / RATE, RATE)
    theirs = written(samples, "CAF", "ALAC_16", channels=2)
    for data, expected in ((theirs, by_soundfile(theirs)), (encode_sound("caf", "alac", RATE, ours), ours / 2**15)):
        check(data, expected)
        assert info(data).samples == samples


def test_libsndfiles_g72x_is_not_passed_in_silence():
    for subtype in ("G721_32", "G723_24", "G723_40"):
        with pytest.warns(UserWarning, match="distorted"):
            load(written(2000, "AU", subtype))
    with pytest.raises(ParseError, match=r"G\.721"):
        load(written(2000, "WAV", "G721_32"))


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("AU", subtype) for subtype in ("PCM_S8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")]
    + [("AIFF", "PCM_24"), ("AIFF", "PCM_32")],
)
def test_little_endian_au_and_aiff(kind, subtype):
    data = written(40001, kind, subtype, channels=2, endian="LITTLE")
    check(data, by_soundfile(data))
    assert info(data)[:3] == (RATE, 2, 40001)
