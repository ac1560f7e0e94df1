"""Opening media with FFmpeg so that it reads the given file and nothing else."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from plait._core.extras import require
from plait._media.lengths import check_whole
from plait._media.source import MAX_PIXELS, Broken

# Formats that hold their own data. Playlists, concat scripts and image sequences name other files.
_FORMATS = "aac,aiff,asf,au,avi,caf,flac,flv,gif,ivf,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
# The file comes through Python, so FFmpeg needs no protocol: "none" is not the name of one.
_CONFINED = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}


def load_av(kind: str) -> Any:
    return require("av", f"Decoding {kind}", "av", kind)


class _Nameless:
    """A file without its name, which FFmpeg would take as a hint of the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._seek = file.read, file.tell, file.seek

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            # A damaged header can point anywhere. FFmpeg understands a refusal, but not an exception.
            return -1


@contextlib.contextmanager
def container_of(file: BinaryIO, kind: str) -> Iterator[Any]:
    """The file as a container of "audio" or "video". FFmpeg's errors in the block become `Broken`."""
    av = load_av(kind)
    check_whole(file)
    file.seek(0)
    try:
        container = av.open(
            _Nameless(file), "r", options=DECODER_OPTIONS, container_options=_CONFINED, metadata_errors="ignore"
        )
    except av.FFmpegError:
        raise Broken(f"is not {kind} in a supported format, or its header is damaged.") from None
    try:
        with container:
            yield container
    except av.FFmpegError as error:
        raise Broken(f"is damaged or cut short: {error.strerror}.") from None


def streams_of(container: Any, kind: str) -> list[Any]:
    """The streams of this kind, of which there is at least one. Cover art is not among them."""
    cover = load_av(kind).stream.Disposition.attached_pic
    streams = [stream for stream in container.streams if stream.type == kind and not stream.disposition & cover]
    if not streams:
        raise Broken(f"has no {kind} stream.")
    return streams


def pick(streams: list[Any], number: int) -> Any:
    if number >= len(streams):
        raise ValueError(f"stream must be below {len(streams)}, the number of {streams[0].type} streams, not {number}.")
    if streams[number].codec_context is None:
        raise Broken("is in a codec that this build of FFmpeg cannot decode.")
    return streams[number]
