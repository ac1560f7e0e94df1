"""A span is that slice of the whole load, however the file keeps its time."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from media_samples import encode_sound, encode_video, noise, tones

from plait import audio, video
from plait._media import sound

SCENE = noise(32, 96, 3)
B_FRAMES = ("libx264", {"x264-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0:open-gop=1"})
MPEG2 = ("mpeg2video", {"g": "9", "bf": "2"})
EVEN, UNEVEN = range(40), np.cumsum([0, *[1, 3, 1, 2] * 9, 1, 1, 1]).tolist()


def film(kind, codec, stamps=EVEN):
    with av.open(file := io.BytesIO(), "w", kind) as container:
        stream = container.add_stream(codec[0], 25, options=dict(codec[1]), width=32, height=32)
        for number, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(SCENE[:, number : number + 32].copy(), "rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def remuxed(kind, *sources, skip=0):
    """The first stream of each (data, function), with every stamp moved by the function, in seconds."""
    with av.open(file := io.BytesIO(), "w", kind) as container:
        inputs = [av.open(io.BytesIO(data)) for data, _ in sources]
        outputs = [container.add_stream_from_template(one.streams[0]) for one in inputs]
        for source, output, (_, move) in zip(inputs, outputs, sources, strict=True):
            for packet in list(source.demux(source.streams[0]))[skip:]:
                if packet.size:
                    tick = packet.time_base
                    packet.pts, packet.dts = (round(move(stamp * tick) / tick) for stamp in (packet.pts, packet.dts))
                    packet.stream = output
                    container.mux(packet)
    return file.getvalue()


def edited(data, *edits):
    """An MP4 that plays these (milliseconds, first tick) in turn."""
    at, data = data.rindex(b"elst") - 4, bytearray(data)
    table = b"".join(struct.pack(">3I", *edit, 1 << 16) for edit in edits)
    old, new = int.from_bytes(data[at : at + 4]), struct.pack(">I4s4xI", 16 + len(table), b"elst", len(edits)) + table
    for name in (b"edts", b"trak", b"moov"):
        box = data.rindex(name, 0, at) - 4
        data[box : box + 4] = (int.from_bytes(data[box : box + 4]) + len(new) - old).to_bytes(4)
    return bytes(data[:at] + new + data[at + old :])


FILMS = {
    "two edits": (lambda: edited(film("mp4", B_FRAMES), (600, 512 * 23), (800, 1024)), range(35)),
    **{kind: (lambda k=kind: film(k, B_FRAMES), EVEN) for kind in ("avi", "asf", "mpeg", "mpegts", "mp4", "matroska")},
    **{f"uneven {kind}": (lambda k=kind: film(k, B_FRAMES, UNEVEN), UNEVEN) for kind in ("avi", "mp4", "mpegts")},
    "MPEG-2 program": (lambda: film("mpeg", MPEG2), EVEN),
    "refreshed by columns": (lambda: film("mp4", ("libx264", {"x264-params": "keyint=8:intra-refresh=1"})), EVEN),
    "starting in an open group": (
        lambda: remuxed("mpeg", (film("mpegts", MPEG2), lambda time: time), skip=7),
        range(31),
    ),
    "edit list": (lambda: remuxed("mp4", (film("mp4", B_FRAMES), lambda time: time - Fraction(5, 25))), range(35)),
    **{f"joined {kind}": (lambda k=kind: film(k, MPEG2) * 2, range(80)) for kind in ("mpegts", "mpeg", "matroska")},
}


@pytest.mark.parametrize("name", FILMS)
def test_a_span_of_video(name):
    make, stamps = FILMS[name]
    whole = video.load(data := make())
    assert len(whole) == len(stamps) == video.info(data).frames
    for first in range(1, len(stamps) - 3, len(stamps) // 13):
        offset, end = stamps[first] / 25, stamps[first + 3] / 25
        assert np.array_equal(video.load(data, offset=offset, duration=end - offset), whole[first : first + 3]), first


def hiss(seconds, rate):
    return tones(seconds, rate) + np.random.default_rng(0).integers(-4000, 4000, (seconds * rate, 2), np.int16)


def coded(kind, codec, rate, bit_rate, seconds=3, **options):
    with av.open(file := io.BytesIO(), "w", kind) as container:
        stream = container.add_stream(codec, rate, options=options, bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(hiss(seconds, rate).reshape(1, -1), "s16", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def with_gap(data):
    return remuxed("mp4", (data, lambda time: time + Fraction(time > 0.5, 50)))


SOUNDS = {
    "thin MP3": (lambda: coded("mp3", "mp3", 22050, 8000, 5), True),
    "thin MP3 in MP4": (lambda: coded("mp4", "mp3", 22050, 8000, 5), False),
    "MP2": (lambda: coded("mp2", "mp2", 16000, 64000), True),
    "AAC with a gap": (lambda: with_gap(coded("mp4", "aac", 16000, 48000, aac_pns="0", aac_coder="fast")), True),
    "ALAC with a gap": (lambda: with_gap(coded("mp4", "alac", 16000, 0)), False),
    "AAC with noise": (lambda: coded("mp4", "aac", 32000, 24000, aac_coder="fast"), False),
    "AC-3": (lambda: coded("mp4", "ac3", 32000, 64000), False),
}


@pytest.mark.parametrize("name", SOUNDS)
def test_a_span_of_sound(name, monkeypatch):
    make, seeks = SOUNDS[name]
    whole, rate = audio.load(data := make())
    starts, read = [], sound._read
    monkeypatch.setattr(sound, "_read", lambda *arguments: starts.append(arguments[2]) or read(*arguments))
    for first in (rate + 7, 2 * rate, len(whole) - 900):
        span = audio.load(data, offset=first / rate, duration=0.1)[0]
        assert np.array_equal(span, whole[first : first + rate // 10]), first
    assert starts[-1] > 0 or not seeks


@pytest.mark.parametrize("kind", ["mp4", "matroska"])
@pytest.mark.parametrize(("seen", "heard"), [(0, 0.5), (0.4, 0)])
def test_info_gives_each_streams_start(kind, seen, heard):
    pictures = encode_video("mp4", "mpeg4", [SCENE] * 10, rate=25), lambda time: time + seen
    data = remuxed(kind, pictures, (encode_sound("mp4", "alac", 8000, tones(1, 8000)), lambda time: time + heard))
    assert video.info(data) == pytest.approx((32, 96, 10, 25, 0.4, seen, 0, 1))
    rate, *_, streams = about = audio.info(data)
    assert (rate, streams, len(about), about.start) == (8000, 1, 5, heard)
    assert len(video.load(data)) == 10 and len(audio.load(data)[0]) == 8000
