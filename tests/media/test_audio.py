import functools
import io
import sys
import wave

import numpy as np
import pytest
from media_samples import encode, encode_sound, gap, noise, stems_file, tones
from scipy import signal
from scipy.io import wavfile
from support import write_records

from plait import Dataset, ParseError, TensorSpec, TFRecordDataset, video
from plait._media import sound
from plait.audio import info, load, stft
from plait.io import AudioFeature

TONES = tones(4, 16000)
CODECS = {
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "mp3"),
    "m4a": ("mp4", "alac"),
    "mka": ("matroska", "flac"),
    "ogg": ("ogg", "flac"),
    "adpcm": ("wav", "adpcm_ms"),
}


@functools.cache
def sample(name):
    return encode_sound(*CODECS[name], 16000, TONES)


def wav(samples, rate=8000):
    file = io.BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()


@pytest.mark.parametrize(
    ("dtype", "middle", "full"), [("u1", 128, 128), ("i2", 0, 2**15), ("i4", 0, 2**31), ("f4", 0, 1), ("f8", 0, 1)]
)
@pytest.mark.parametrize("channels", [1, 2, 12])
def test_wav_gives_the_samples_that_scipy_wrote(dtype, middle, full, channels):
    stored = (np.random.default_rng(0).uniform(-1, 1, (3000, channels)) * full + middle).astype(dtype)
    samples, rate = load(wav(stored))
    assert (rate, samples.dtype) == (8000, np.float32) and samples.flags.carray
    assert gap(samples, (stored.astype(float) - middle) / full).max() < 1e-7
    assert gap(load(wav(stored), mono=True)[0], samples.mean(axis=1, keepdims=True)).max() < 1e-6
    assert tuple(info(wav(stored))) == (8000, channels, 3000, 0.375, 1)


def test_24_bit_wav():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 3, 8000, 0, "NONE", ""))
        writer.writeframes(b"\x00\x00\x80\x01\x00\x00\x00\x00\x40")
    assert load(file.getvalue())[0].tolist() == [[-1], [2**-23], [0.5]]


@pytest.mark.parametrize("name", ["flac", "mp3", "m4a", "mka", "ogg"])
def test_a_compressed_sound_is_whole_and_in_phase(name):
    samples, rate = load(sample(name))
    # An MP3 that PyAV 19 writes starts with 529 more samples, in libsndfile too.
    assert len(samples) - len(TONES) in ((0, 529) if name == "mp3" else (0,))
    assert rate == 16000 and gap(samples[-len(TONES) :], TONES / 2**15).mean() <= (0.02 if name == "mp3" else 0)
    assert abs(info(sample(name)).duration - 4) < 0.1


@pytest.mark.parametrize(("name", "rate"), [*((name, None) for name in CODECS), ("flac", 22050), ("mp3", 8000)])
def test_a_span_is_that_part_of_the_whole(name, rate):
    whole, rate_found = load(sample(name), sample_rate=rate)
    for offset, duration in [(0, 0.5), (0.001, 0.2), (1.23456, 0.5), (2.5, 0), (3.9, 1), (3, None), (4, 1), (99, 1)]:
        start = round(offset * rate_found)
        expected = whole[start:][: None if duration is None else round(duration * rate_found)]
        span = load(sample(name), sample_rate=rate, offset=offset, duration=duration)[0]
        assert gap(span, expected).max(initial=0) < 1e-5, (offset, duration)


@pytest.mark.parametrize("name", ["flac", "mp3", "m4a", "stems"])
def test_an_offset_seeks(name, monkeypatch):
    starts, read = [], sound._read
    monkeypatch.setattr(sound, "_read", lambda *arguments: starts.append(arguments[2]) or read(*arguments))
    _, rate = load(stems_file() if name == "stems" else sample(name), offset=3.5, duration=0.1)
    assert 2.5 < starts[0] / rate <= 3.5


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_agrees_with_scipy(rate):
    samples, found = load(sample("wav"), sample_rate=rate)
    expected = signal.resample_poly(TONES / 2**15, rate, 16000)
    assert found == rate and gap(samples, expected)[100:-100].max() < 2e-3


@pytest.mark.parametrize("length", [0, 1, 5])
def test_very_short_sounds_resample(length):
    assert load(wav(np.ones(length, np.int16)), sample_rate=16000)[0].shape == (2 * length, 1)


def test_real_stems_load_together_and_add_up_to_their_mixture():
    stems, rate = load(stems_file(), stream="all")
    about = info(stems_file())
    assert (rate, about.streams, stems.shape[0], stems.shape[2]) == (44100, 5, 5, 2)
    assert abs(stems.shape[1] - about.samples) <= 2048
    assert np.corrcoef(stems[0].ravel(), stems[1:].sum(axis=0).ravel())[0, 1] > 0.95
    assert np.array_equal(load(stems_file(), stream=4)[0][: stems.shape[1]], stems[4])
    span = load(stems_file().read_bytes(), stream="all", offset=3.21, duration=1)[0]
    assert gap(span, stems[:, 141561:185661]).max() < 1e-5
    with pytest.raises(ValueError, match="stream must be below 5"):
        load(stems_file(), stream=5)
    with pytest.raises(ParseError, match="has no video stream"):
        video.load(stems_file())


def test_stems_are_trimmed_to_the_shortest_and_must_be_alike():
    stems, _ = load(encode_sound("matroska", "flac", 16000, TONES[:9000], TONES[:7000]), stream="all")
    assert np.array_equal(stems, [TONES[:7000] / 2**15] * 2)
    unlike = encode_sound("matroska", "flac", 16000, TONES[:7000], TONES[:7000, :1].copy())
    with pytest.raises(ValueError, match=r"stream 0 has 2 channels at 16000 Hz, and stream 1 has 1"):
        load(unlike, stream="all")
    assert load(unlike, stream="all", mono=True)[0].shape == (2, 7000, 1)


def test_the_feature_batches_densely(tmp_path):
    path = write_records(tmp_path / "a", [{"clip": sample(name)} for name in ("wav", "flac", "m4a")])
    clips = TFRecordDataset(path).parse({"clip": AudioFeature(sample_rate=8000, mono=True)})
    assert clips.element_spec == {"clip": TensorSpec((None, 1), np.float32)}
    (batch,) = clips.batch(3).prefetch()
    assert np.array_equal(batch["clip"], [load(sample("wav"), sample_rate=8000, mono=True)[0]] * 3)


@pytest.mark.parametrize("case", ["wav", "flac", "mp3", "m4a", "mka", "text", "empty", "picture"])
def test_broken_sound_names_its_file_record_and_feature(tmp_path, case):
    others = {"text": b"<html>Not found</html>", "empty": b"", "picture": encode(noise(8, 8), "GIF")}
    data = others[case] if case in others else sample(case)[: len(sample(case)) // 2]
    path = write_records(tmp_path / "a", [{"clip": clip} for clip in (wav(TONES[:9]), data, wav(TONES[:9]))])
    with pytest.raises(ParseError, match=r"cut short|is not audio|no audio stream") as caught:
        list(TFRecordDataset(path).parse({"clip": AudioFeature()}).batch(3))
    assert (caught.value.path, caught.value.record, caught.value.feature) == (str(path), 1, "clip")


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{folder}/other.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path, monkeypatch, name, script):
    import av

    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(sample("mp3"))
    (path := tmp_path / name).write_text(script.format(folder=tmp_path))
    with av.open(name) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    for source in (name, path.read_bytes()):
        for read in (load, info, video.load):
            with pytest.raises(ParseError, match="in a supported format"):
                read(source)


def test_a_path_is_never_one_of_ffmpegs_protocols(tmp_path):
    (tmp_path / "a.wav").write_bytes(sample("wav"))
    for protocol in ("file", "concat"):
        with pytest.raises(OSError):
            load(f"{protocol}:{tmp_path / 'a.wav'}")


@pytest.mark.parametrize(
    "options", [{"stream": "every"}, {"stream": -1}, {"offset": -1}, {"duration": np.nan}, {"sample_rate": 0}]
)
def test_wrong_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load(sample("wav"), **options)


def test_only_wav_does_without_the_extra_and_its_lack_is_never_skipped(monkeypatch):
    sounds = Dataset.from_sequence([sample("wav"), sample("flac")]).decode(AudioFeature())
    monkeypatch.setitem(sys.modules, "av", None)
    assert np.array_equal(sounds[0], load(sample("wav"))[0])
    with pytest.raises(ImportError, match=r'pip install av .*"audio" extra'):
        list(sounds.ignore_errors())


def test_stft_agrees_with_scipy():
    samples = np.random.default_rng(0).normal(size=(2, 3000))
    window = signal.get_window("hann", 400)
    expected = signal.stft(samples, window=window, nperseg=400, noverlap=240, nfft=512, boundary=None, padded=False)[2]
    assert np.allclose(stft(samples, 400, 160), expected.swapaxes(1, 2) * window.sum())
    assert stft(samples.astype(np.float32), 400, 160).dtype == np.complex64
    assert stft(samples[:, :399], 400, 160).shape == (2, 0, 257)
    assert np.allclose(stft(samples, 8, 3000, window_fn=np.hamming)[:, 0], np.fft.rfft(samples[:, :8] * np.hamming(8)))


@pytest.mark.heavy
def test_stft_matches_tensorflow():
    tf = pytest.importorskip("tensorflow")
    rng = np.random.default_rng(0)
    for length, step, points in [(256, 64, None), (400, 160, None), (5, 2, None), (1, 1, 2), (64, 100, 32), (7, 3, 10)]:
        for dtype in (np.float32, np.float64):
            for options in ({}, {"pad_end": True}, {"window_fn": None}):
                samples = rng.normal(size=(2, 3, 1001)).astype(dtype)
                ours = stft(samples, length, step, points, **options)
                theirs = tf.signal.stft(samples, length, step, points, **options).numpy()
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert np.abs(ours - theirs).max() < 1e-3
