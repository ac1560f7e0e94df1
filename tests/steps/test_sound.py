"""The steps for sound, and decoding only what they use."""

import io
import os

import librosa
import numpy as np
import pytest
import soundfile
from draws import augmented, with_draws
from media_samples import encode_sound, stems_file, tones

from plait import Dataset, FolderDataset, ParseError, audio
from plait._media import sound
from plait.io import AudioFeature

SIGNAL = (tones(1, 16000) / 2**15 + np.random.default_rng(0).normal(0, 0.01, (16000, 2))).astype(np.float32)


def by_librosa(samples, rate, n_fft, hop, mels, eps=1e-6, **options):
    options = {"pad_mode": "constant"} | options
    return np.log(
        librosa.feature.melspectrogram(y=samples, sr=rate, n_fft=n_fft, hop_length=hop, n_mels=mels, **options) + eps
    )


def log_mel(samples, *arguments, **options):
    return augmented(samples, audio.LogMel(*arguments, **options), count=1)[0]


@pytest.mark.parametrize("htk", [False, True])
@pytest.mark.parametrize("norm", ["slaney", None])
@pytest.mark.parametrize(
    "sizes", [(400, 160, 64), (512, 128, 40), (1024, 333, 128), (441, 100, 30), (397, 500, 20), (2 * 131, 64, 9)]
)
def test_log_mel_agrees_with_librosa(sizes, htk, norm):
    found, wanted = (
        log_mel(SIGNAL[:, :1], 16000, *sizes, htk=htk, norm=norm),
        by_librosa(SIGNAL[:, 0], 16000, *sizes, htk=htk, norm=norm),
    )
    assert found.dtype == np.float32 and found.shape == wanted.shape and np.abs(found - wanted).max() < 2e-3


@pytest.mark.parametrize(
    "options",
    [
        {"win_length": 301},
        {"center": False},
        {"pad_mode": "reflect"},
        {"pad_mode": "edge"},
        {"fmin": 1200, "fmax": 6000},
        {"fmin": 20, "fmax": 900, "eps": 1e-3},
    ],
    ids=str,
)
def test_its_options_are_librosas(options):
    assert (
        np.abs(
            log_mel(SIGNAL[:, 0], 16000, 512, 160, 20, **options)
            - by_librosa(SIGNAL[:, 0], 16000, 512, 160, 20, **options)
        ).max()
        < 2e-3
    )


def test_channels_and_stems_are_leading_axes():
    stems = np.stack([SIGNAL, SIGNAL[::-1], -SIGNAL]).astype(np.float64)
    found = Dataset.from_tensors(stems).augment(audio.LogMel(16000, 400, 160, 40))
    assert found.element_spec.shape == (3, 2, 40, 101)
    assert np.abs(next(iter(found)) - by_librosa(stems.swapaxes(1, 2), 16000, 400, 160, 40)).max() < 2e-3


def test_a_clip_does_not_depend_on_its_batch():
    clips = [SIGNAL[: 3000 + 700 * i, :1] * 10.0**-i for i in range(9)]
    clips[4] = np.full((900, 1), np.nan, np.float32)
    mels = Dataset.from_sequence(clips).augment(audio.LogMel(16000, 400, 160, 40))
    for clip, row in zip(clips, next(iter(mels.padded_batch(9))), strict=True):
        alone = log_mel(clip, 16000, 400, 160, 40)
        assert np.array_equal(row[:, : alone.shape[1]], alone, equal_nan=True)


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_very_short_sounds(length, mode):
    short = SIGNAL[:length, :1]
    assert log_mel(short, 16000, 400, 160, 8, pad_mode=mode).shape == (8, 1)
    assert log_mel(short, 16000, 400, 160, 8, center=False).shape == (8, 0)
    assert (
        augmented(short, audio.RandomGain(0, 0), audio.RandomExcerpt(7))[0].tolist()
        == np.pad(short, ((0, 7 - length), (0, 0))).tolist()
    )


def test_stems_share_an_excerpt_and_a_gain():
    element = {"mix": SIGNAL, "stems": np.stack([SIGNAL * 0.25, SIGNAL * 0.5])}
    for found, draws in with_draws(element, audio.RandomExcerpt(900), keys=["mix", "stems"]):
        assert np.array_equal(found["mix"], SIGNAL[draws.below(0, 15101) :][:900])
        assert np.array_equal(found["stems"][1] * 2, found["mix"])
    for found, draws in with_draws(element, audio.RandomGain(-6, 9), keys=["mix", "stems"]):
        assert np.allclose(found["stems"], element["stems"] * 10 ** (draws.between(0, -6, 9) / 20))


def test_spec_augment_follows_its_formula():
    for found, draws in with_draws(np.ones((2, 30, 50), np.float32), audio.SpecAugment(99, 12, 3, -4)):
        wanted = np.ones_like(found)
        for i in range(3):
            mels, frames = draws.below(4 * i, 31), draws.below(4 * i + 2, 13)
            wanted[:, draws.below(4 * i + 1, 31 - mels) :][:, :mels] = -4
            wanted[..., draws.below(4 * i + 3, 51 - frames) :][..., :frames] = -4
        assert np.array_equal(found, wanted)


def written(samples, rate, kind="WAV", subtype=None, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return file.getvalue()


LONG = tones(6, 16000, 3)
FILES = {
    **{
        kind: lambda kind=kind: written(LONG, 16000, "WAV", kind)
        for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")
    },
    "big-endian": lambda: written(LONG, 16000, "WAV", "PCM_24", endian="BIG"),
    "extensible": lambda: written(LONG, 16000, "WAVEX"),
    "flac": lambda: written(LONG, 16000, "FLAC"),
    "ogg": lambda: written(LONG, 16000, "OGG"),
    "mp3": lambda: encode_sound("mp3", "mp3", 16000, tones(6, 16000)),
    "m4a": lambda: encode_sound("mp4", "aac", 16000, tones(6, 16000)),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "feature", [AudioFeature(), AudioFeature(mono=True), AudioFeature(sample_rate=11025, mono=True)], ids=repr
)
def test_an_excerpt_of_a_file_is_that_of_the_whole_sound(name, feature, tmp_path):
    (tmp_path / "a.wav").write_bytes(data := FILES[name]())
    whole = audio.load(data, **feature._asdict())[0]
    if name.isupper() and feature == AudioFeature():
        assert np.array_equal(whole, soundfile.read(io.BytesIO(data), dtype="float32")[0])
    files = Dataset.from_sequence([str(tmp_path / "a.wav")] * 6).read_files().decode(feature)
    in_memory = Dataset.from_sequence([data] * 6).map(lambda one: one).decode(feature)
    for sounds in (files, in_memory):
        assert np.array_equal(sounds[0], whole)
        excerpts = sounds.augment(audio.RandomExcerpt(5000), seed=1).at_epoch(0)
        for excerpt in excerpts:
            starts = np.flatnonzero((whole[:-4999] == excerpt[0]).all(1))
            assert any(np.array_equal(whole[start:][:5000], excerpt) for start in starts)


@pytest.mark.parametrize("name", ["flac", "mp3", "PCM_16"])
def test_only_the_excerpt_is_decoded(name, monkeypatch):
    lengths, load = [], sound.load
    monkeypatch.setattr(sound, "load", lambda *arguments: lengths.append(len((found := load(*arguments))[0])) or found)
    sounds = Dataset.from_tensors(FILES[name]()).decode(AudioFeature(sample_rate=8000))
    joined = sounds.concatenate(Dataset.from_tensors(FILES[name]()).decode(AudioFeature(sample_rate=12000)))
    assert next(iter(joined.augment(audio.RandomExcerpt(900)).batch(2))).shape[:2] == (2, 900)
    assert lengths == [900, 900]


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="it needs Linux's counts of reads")
def test_an_excerpt_of_a_wav_file_reads_only_its_bytes(tmp_path):
    (tmp_path / "long.wav").write_bytes(written(np.zeros(4_000_000, np.int16), 16000))
    excerpts = FolderDataset(tmp_path, ["data"]).decode({"data": AudioFeature()}).augment(audio.RandomExcerpt(8000))
    list(excerpts)
    before = bytes_read()
    list(excerpts)
    assert 16000 <= bytes_read() - before < 100_000


def test_streams_are_chosen_or_stacked():
    stems, file = audio.load(stems_file(), stream="all")[0], Dataset.from_tensors(str(stems_file())).read_files()
    assert np.array_equal(file.decode(AudioFeature(stream=3))[0], audio.load(stems_file(), stream=3)[0])
    stacked = file.decode(AudioFeature(stream="all"))
    assert stacked.element_spec.shape == (None, None, None) and np.array_equal(stacked[0], stems)
    excerpt = next(iter(stacked.augment(audio.RandomExcerpt(20000), seed=0)))
    start = int(np.flatnonzero((stems[0] == excerpt[0, 0]).all(1))[0])
    assert np.array_equal(excerpt, stems[:, start : start + 20000])
    assert tuple(AudioFeature()) == (None, False) and AudioFeature(stream=1)._replace(mono=True) == AudioFeature(
        mono=True, stream=1
    )


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_log_mel_refuses_sound_that_was_decoded_at_another_rate(kind, tmp_path):
    (tmp_path / "slow.wav").write_bytes(written(LONG, 8000, kind))
    files, mel = FolderDataset(tmp_path, ["data"]), audio.LogMel(16000, 400, 160, 8)
    own = files.decode({"data": AudioFeature()})
    for sounds in (own, own.augment(audio.RandomExcerpt(900)), own.shuffle().repeat(2)):
        with pytest.raises(ValueError, match=r"slow.wav: .*decoded at 8000 Hz.*sample_rate=16000"):
            list(sounds.augment(mel))
    with pytest.raises(ValueError, match="decoded at 22050 Hz"):
        files.decode({"data": AudioFeature(sample_rate=22050)}).cache().augment(mel)
    with pytest.warns(UserWarning, match="cannot check its rate"):
        list(own.cache().augment(mel))
    assert list(files.decode({"data": AudioFeature(sample_rate=16000)}).cache().augment(mel))


def test_a_cut_wav_file_is_an_error_even_if_the_excerpt_is_there(tmp_path):
    (tmp_path / "cut.wav").write_bytes(FILES["PCM_16"]()[:-1000])
    with pytest.raises(ParseError, match=r"cut.wav: 'data' is cut short"):
        list(FolderDataset(tmp_path).decode({"data": AudioFeature()}).augment(audio.RandomExcerpt(9)))


@pytest.mark.parametrize("wanted", [8000, 16000])
def test_log_mel_refuses_a_blend_of_two_rates(wanted):
    first, second = (
        Dataset.from_tensors(written(LONG, rate)).decode(AudioFeature(mono=True)).augment(audio.RandomExcerpt(900))
        for rate in (16000, 8000)
    )
    with pytest.raises(ValueError, match="two rates and blended"):
        list(first.mixup(second, alpha=9).augment(audio.LogMel(wanted, 400, 160, 8)))
