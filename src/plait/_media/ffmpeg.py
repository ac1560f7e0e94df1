"""Opening media with FFmpeg so that it reads the given file and nothing else."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from plait._core.faults import pass_on_interrupt
from plait._core.system.extras import require
from plait._media.lengths import check_whole
from plait._media.ogg import check_pages
from plait._media.source import MAX_PIXELS, Broken, Excerpt

# Formats that hold their own data. Playlists, concat scripts and image sequences name other files.
_FORMATS = "aac,aiff,asf,au,avi,caf,flac,flv,gif,ircam,ivf,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,voc,w64,wav,wv"
# The file comes through Python, so FFmpeg needs no protocol: "none" is not the name of one.
_CONFINED = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# In WAV and its kin, FFmpeg would spend tens of milliseconds on whether 16-bit samples are really some other codec.
_NO_PROBING = {"max_probe_packets": "1"}
_LIMITS = {"max_pixels": str(MAX_PIXELS)}
# FFmpeg looks at these codecs' checksums only when asked. MP3 is left out, since some encoders write its wrongly.
_CHECKSUMMED = {"ac3", "eac3", "flac", "png", "tta", "wavpack"}
_VERIFIED = {"err_detect": "crccheck+explode"}


class Unknown(Broken):
    """FFmpeg finds no container in the file."""


def load_av(kind: str) -> Any:
    return require("av", f"Decoding {kind}", "av", kind)


class _Nameless:
    """A file without its name, which FFmpeg would take as a hint of the format.

    FFmpeg takes a failed read for the end of the file, or for damage, so the error is kept for `check` to raise.
    """

    def __init__(self, file: BinaryIO, excerpt: Excerpt) -> None:
        self._file, self._header = file, excerpt.header
        self._shift = excerpt.start - len(excerpt.header)
        self._at, self._size = 0, excerpt.stop - self._shift
        self._error: BaseException | None = None

    def read(self, count: int) -> bytes:
        try:
            count = 0 if self._error else max(min(count, self._size - self._at), 0)
            data = self._header[self._at : self._at + count]
            if count > len(data):
                self._file.seek(self._at + len(data) + self._shift)
                data += self._file.read(count - len(data))
            self._at += len(data)
            return data
        except BaseException as error:
            self._error = error
            return b""

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        offset += (0, self._at, self._size)[whence]
        # A damaged header can point anywhere.
        if not 0 <= offset < 2**62:
            return -1
        self._at = offset
        return offset

    def check(self) -> None:
        if self._error:
            pass_on_interrupt(self._error)
            raise self._error from None


@contextlib.contextmanager
def container_of(file: BinaryIO, kind: str, excerpt: Excerpt | None = None) -> Iterator[Any]:
    """The file as a container of "audio" or "video". FFmpeg's errors in the block become `Broken`."""
    av = load_av(kind)
    if excerpt is None:
        check_whole(file)
    nameless, container = _Nameless(file, excerpt or Excerpt(b"", 0, file.seek(0, os.SEEK_END))), None
    head, _ = nameless.read(12), nameless.seek(0)
    options = _CONFINED | (_NO_PROBING if head[8:] == b"WAVE" or head.startswith(b"riff") else {})
    # Before version 19, PyAV has to be told that tags need not be UTF-8.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        container = av.open(nameless, "r", options=_LIMITS, container_options=options, **lenient)
        with container:
            yield container
            if format_of(container) == "ogg":
                start = excerpt.start if excerpt else 0
                check_pages(file, start, start + nameless.tell())
    except av.FFmpegError as error:
        pass_on_interrupt(error)
        if container is None:
            raise Unknown(f"is not {kind} in a supported format, or its header is damaged.") from None
        raise Broken(f"is damaged or cut short: {error.strerror}.") from None
    finally:
        nameless.check()


def format_of(container: Any) -> str:
    return str(container.format.name).partition(",")[0]


def streams_of(container: Any, kind: str) -> list[Any]:
    """The streams of this kind, of which there is at least one. Cover art is not among them."""
    cover = load_av(kind).stream.Disposition.attached_pic
    streams = [stream for stream in container.streams if stream.type == kind and not stream.disposition & cover]
    if not streams:
        raise Broken(f"has no {kind} stream.")
    return streams


def chosen(container: Any, kind: str, number: int) -> Any:
    """One stream, ready to decode. The packets of the others will not be read."""
    streams = streams_of(container, kind)
    if number >= len(streams):
        raise ValueError(f"stream must be below {len(streams)}, the number of {kind} streams, not {number}.")
    stream = streams[number]
    if stream.codec_context is None:
        raise Broken("is in a codec that this build of FFmpeg cannot decode.")
    stream.codec_context.options = _LIMITS | (_VERIFIED if stream.codec_context.name in _CHECKSUMMED else {})
    for other in container.streams:
        if other is not stream:
            other.discard = type(other.discard).all
    return stream
