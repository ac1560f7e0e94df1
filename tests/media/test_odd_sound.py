import errno
import functools
import io
import struct

import av
import numpy as np
import pytest
from media_samples import encode_sound, encode_video, flipped, noise, photo, tones

from plait import ParseError, video
from plait._media import source
from plait.audio import info, load

TONES = tones(2, 16000)
JUNK = noise(3000).tobytes()
STRAYS = {
    "a byte": b"\n",
    "zeros": bytes(3000),
    "noise": JUNK,
    "ID3v1": b"TAG" + JUNK[:125],
    "APE": b"APETAGEX" + struct.pack("<4I8x", 2000, 3000, 0, 0xA0 << 24) + JUNK,
}


@functools.cache
def sample(kind, codec):
    return encode_sound(kind, codec, 16000, TONES)


def packet_places(data):
    return [packet.pos for packet in av.open(io.BytesIO(data)).demux()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STRAYS)
def test_an_mp3_loses_nothing_to_stray_bytes(name):
    data = sample("mp3", "mp3")
    whole = np.concatenate([frame.to_ndarray().T for frame in av.open(io.BytesIO(data)).decode()])
    for at in (0, packet_places(data)[20], len(data)):
        odd = data[:at] + STRAYS[name] + data[at:]
        assert np.array_equal(load(odd)[0], whole) and np.array_equal(load(odd, offset=1.5)[0], whole[24000:])


def test_joined_mp3s_are_each_sound_in_turn():
    data = sample("mp3", "mp3")
    frames_in_a_tag = b"ID3\4\0\0\0\0\x08\0" + data[packet_places(data)[5] :][:1024]
    joined, twice = data + frames_in_a_tag + data, np.tile(load(data)[0], (2, 1))
    assert np.array_equal(load(joined)[0], twice) and np.array_equal(load(joined, offset=2.01)[0], twice[32160:])


def test_a_lost_mp3_frame_is_not_taken_for_stray_bytes():
    data = sample("mp3", "mp3")
    places = packet_places(data)
    damaged = flipped(data, places[20])
    with pytest.raises(ParseError, match=r"damaged: it has \d+ of its \d+ frames"):
        load(damaged)
    with pytest.warns(UserWarning, match="whether sound was lost"):
        load(damaged[places[0] :])


def wave(samples, bits=16, order="<", before=b"", after=b"", speed=64000, excess=0):
    def chunk(name, body, excess=0):
        return name + struct.pack(f"{order}I", len(body) + excess) + body

    form = chunk(b"fmt ", struct.pack(f"{order}HHIIHH", 1, 2, 16000, speed, 4 if bits == 16 else 8, bits))
    return chunk(
        b"RIFF" if order == "<" else b"RIFX", b"WAVE" + form + before + chunk(b"data", samples, excess) + after
    )


WAVES = {
    "big-endian": wave(TONES.astype(">i2").tobytes(), order=">"),
    "24 bits in 32": wave((TONES.astype("<i4") << 16).tobytes(), 24),
    "half a sample more": wave(TONES.tobytes() + b"ab"),
    "an empty list": wave(TONES.tobytes(), after=b"LIST\0\0\0\0"),
    "a chunk with no padding": wave(TONES.tobytes(), before=b"note\1\0\0\0a"),
    "a wrong byte rate": wave(TONES.tobytes(), speed=999),
    "the header counted as samples": wave(TONES.tobytes(), excess=36),
    "no length": wave(TONES.tobytes(), excess=-TONES.nbytes),
    "a tag in front": b"ID3\3\0\0\0\0\0\x10" + bytes(16) + wave(TONES.tobytes()),
}


@pytest.mark.parametrize("name", WAVES)
def test_an_odd_wav_gives_its_samples(name):
    assert np.array_equal(load(WAVES[name])[0] * 2**15, TONES) and info(WAVES[name]).samples == len(TONES)
    assert np.array_equal(load(WAVES[name], offset=1.5)[0] * 2**15, TONES[24000:])


@pytest.mark.parametrize(("kind", "codec"), [("flac", "flac"), ("wv", "wavpack"), ("ogg", "libopus")])
def test_a_wrong_checksum_is_an_error(kind, codec):
    data = sample(kind, codec)
    for share in (0.5, 0.7):
        with pytest.raises(ParseError, match="damaged"):
            load(flipped(data, round(share * len(data))), duration=1.9)


def test_a_lost_ogg_page_is_an_error():
    pages = encode_sound("ogg", "libopus", 16000, tones(4, 16000)).split(b"OggS")
    with pytest.raises(ParseError, match="Ogg page"):
        load(b"OggS".join(pages[:4] + pages[5:]))


@pytest.mark.parametrize("kind", ["flac", "mp3", "video"])
def test_a_failing_disk_is_neither_damage_nor_the_end(kind, monkeypatch):
    frames = [photo(64, 64, seed) for seed in range(9)]
    data = encode_video("mpegts", "mpeg2video", frames) if kind == "video" else sample(kind, kind)

    class Failing(io.BytesIO):
        def read(self, count):
            if self.tell() > len(data) // 2:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(min(count, 2048))

    monkeypatch.setattr(source, "open", lambda *_: Failing(data), raising=False)
    with pytest.raises(OSError, match="Input/output"):
        (video.load if kind == "video" else load)("file")
