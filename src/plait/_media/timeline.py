"""A video's frames with their times, which are the same wherever decoding starts."""

from __future__ import annotations

import collections
import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from plait._core.faults import pass_on_interrupt
from plait._media.ffmpeg import format_of, load_av
from plait._media.source import Broken

Timed = Iterator[tuple[int, Any]]

# No codec shows a frame further than this from its place in the file.
_MOST_REORDERED = 16
# A longer step between the stamps of a broadcast stream is where two were joined.
_LONGEST_PAUSE_SECONDS = 3600


def frame_ticks(stream: Any) -> float:
    stated = stream.codec_context.framerate if format_of(stream.container) == "mpeg" else None
    return float(1 / ((stated or stream.guessed_rate or stream.average_rate or 25) * stream.time_base))


def _by_count(packets: Iterator[Any], stamp: float, step: float, pause: float) -> Iterator[tuple[Any, float | None]]:
    """For stamps that can be trusted only to show a long pause."""
    for packet in packets:
        if packet.dts is not None and pause < packet.dts - stamp < pause * _LONGEST_PAUSE_SECONDS:
            stamp = packet.dts
        yield packet, stamp
        stamp += packet.duration or step


def _by_decoding_order(packets: Iterator[Any], step: float, delay: int) -> Iterator[tuple[Any, float | None]]:
    """For containers that stamp only the decoding. The n-th frame is shown `delay` packets after the n-th."""
    waiting: collections.deque[Any] = collections.deque()
    stamp = 0.0
    for packet in packets:
        if packet.size:
            waiting.append(packet)
            stamp = stamp + step if packet.dts is None else packet.dts - delay * step
            if len(waiting) > delay:
                yield waiting.popleft(), stamp
        else:
            yield from ((other, stamp + number * step) for number, other in enumerate(waiting, 1))
            waiting.clear()
            yield packet, None


def _stamped(container: Any, stream: Any, delay: int) -> Iterator[tuple[Any, float | None]]:
    kind, step, packets = format_of(container), frame_ticks(stream), container.demux(stream)
    if kind in ("avi", "asf"):
        return _by_decoding_order(packets, step, delay)
    if kind == "mpeg":
        # A program stream stamps its packs, not its frames, and FFmpeg may give a stamp to the wrong frame.
        opening = list(itertools.islice(packets, 4 * _MOST_REORDERED))
        packets = itertools.chain(opening, packets)
        steady = stream.codec_context.name in ("mpeg1video", "mpeg2video")
        if steady or any(one.size and None in (one.pts, one.pos) for one in opening):
            return _by_count(packets, opening[0].pts or 0, step, float(1 / stream.time_base))
    return ((packet, packet.pts) for packet in packets)


def _packets(container: Any, stream: Any, delay: int) -> Iterator[Any]:
    """The packets from where the file stands. Each has a stamp, and those run on where files or edits are joined."""
    kind, step, tick = format_of(container), frame_ticks(stream), float(stream.time_base)
    shift, latest, highest = 0, -step, None
    # A transport stream's packets are marked corrupt at a join too, which shows in the stamps a few packets later.
    # This counts down the packets in which a join may yet explain such a mark.
    grace = 0
    for packet, stamp in _stamped(container, stream, delay):
        if packet.size and stamp is None:
            packet.pts = round(latest := latest + step)
        elif packet.size and stamp is not None:
            if highest is not None and packet.is_keyframe and not packet.is_discard:
                ahead = (stamp + shift - highest) * tick
                if ahead < (0 if kind == "mov" else -0.1) or (
                    kind in ("mpeg", "mpegts") and ahead > _LONGEST_PAUSE_SECONDS
                ):
                    shift, grace = round(highest + step - stamp), 0
            packet.pts = round(stamp + shift)
            if not packet.is_discard:
                latest = highest = packet.pts if highest is None else max(highest, packet.pts)
        if grace == 1 or (grace and not packet.size) or (packet.is_corrupt and kind != "mpegts"):
            raise Broken("is damaged or cut short: a frame's data is incomplete.")
        grace = grace - 1 if grace else 3 * packet.is_corrupt
        yield packet


def _decoded(packet: Any) -> list[Any]:
    frames: list[Any] = packet.decode()
    return frames


def timed(packets: Iterable[Any]) -> Timed:
    """The frames in the order of showing, each with its stamp.

    Some files stamp frames in the order of decoding, so the stamps are sorted: the n-th frame gets the n-th lowest.
    """
    held: collections.deque[Any] = collections.deque()
    stamps: list[int] = []
    awaited: set[int] = set()
    last = None
    for packet in itertools.chain(packets, [None]):
        if packet is None:
            awaited.clear()
        elif packet.size and not packet.is_discard:
            awaited.add(packet.pts)
        for frame in () if packet is None else _decoded(packet):
            awaited.discard(frame.pts)
            held.append(frame)
            heapq.heappush(stamps, max([last or 0, *stamps]) if frame.pts is None else frame.pts)
        # A packet may never give a frame, so its stamp is not waited for for ever.
        while held and (stamps[0] <= min(awaited, default=stamps[0]) or len(held) > _MOST_REORDERED):
            stamp = heapq.heappop(stamps)
            last = stamp if last is None else max(last, stamp)
            awaited = {other for other in awaited if other > last}
            yield last, held.popleft()


def _from_key(packets: Iterator[Any], latest: int) -> Timed | None:
    """The frames from the first packet's on, if that one leans on no other and is not too late."""
    key = next(packets, None)
    if key is None or not key.size or not key.is_keyframe or key.pts > latest:
        return None
    frames = timed(itertools.chain([key], packets))
    # In an open group, those that are shown before the key frame lean on the group before.
    for stamp, frame in itertools.islice(frames, _MOST_REORDERED + 1):
        if frame.pts == key.pts:
            whole = frame.key_frame and frame.pict_type <= 1 and stamp <= latest
            return itertools.chain([(stamp, frame)], frames) if whole else None
    return None


def _skipped(packets: Iterator[Any], target: int) -> Iterator[Any]:
    """The packets from the last key frame that is stamped no later than the target, or none if that is the first."""
    group: list[Any] = []
    for packet in packets:
        if packet.size and packet.is_keyframe and packet.pts <= target:
            group.clear()
        if group or (packet.size and packet.is_keyframe and packet.pts <= target):
            group.append(packet)
        if packet.size and packet.pts > target and not packet.is_discard:
            break
    return itertools.chain(group, packets if group else ())


class Timeline:
    """One pass over a stream.

    Attributes:
        first: The first frame.
        origin: Its stamp.
    """

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        self._delay = stream.codec_context.reorder_depth
        packets = _packets(container, stream, self._delay)
        opening = list(itertools.islice(packets, 4 if self._delay else 0))
        stamps = [packet.pts for packet in opening if packet.size]
        self._maybe_unsorted = bool(self._delay) and stamps == sorted(stamps)
        self._packets = itertools.chain(opening, packets)
        self._head: list[Any] = []
        self._noted = False
        frames = timed(self._noting())
        found = list(itertools.islice(frames, 2 if self._maybe_unsorted else 1))
        if not found:
            raise Broken("has no frame that can be decoded.")
        self._noted, self._frames = True, itertools.chain(found[1:], frames)
        (origin, self.first), following = found[0], found[-1][0]
        # If the file starts in an open group, the frames that cannot be decoded are those shown before the first.
        stamps = [packet.pts for packet in self._head if packet.size and not packet.is_discard]
        self.origin: int = max([origin, *(stamp for stamp in stamps if stamp < following)])

    def _noting(self) -> Iterator[Any]:
        for packet in self._packets:
            if not self._noted:
                self._head.append(packet)
            yield packet

    def packets(self) -> Iterator[Any]:
        return itertools.chain(self._head, self._packets)

    def whole(self) -> Timed:
        return itertools.chain([(self.origin, self.first)], self._frames)

    def reaching(self, stamp: int, indexed: bool) -> Timed | None:
        """Frames that start no later than the stamp. None, with the pass spent, if only decoding them all will do.

        Args:
            indexed: Whether the file has an index of its stamps. If not, packets are read but not decoded.
        """
        codec = self._stream.codec_context
        # These frames are painted over those before, or take their colours from any of them.
        if stamp <= self.origin or codec.name in ("gif", "apng") or self.first.format.has_palette:
            return self.whole()
        # Stamps in the order of decoding cannot be sorted near a key frame, where some frames are missing.
        target = stamp - (round(_MOST_REORDERED * frame_ticks(self._stream)) if self._maybe_unsorted else 0)
        if target <= max(packet.pts for packet in self._head if packet.size):
            return self.whole()
        try:
            if not indexed:
                packets = _skipped(self._packets, target)
                codec.flush_buffers()
                return _from_key(packets, target)
            # An index may go by the time of decoding, and then gives a key frame that is shown too late.
            for seconds in (0, 0.25, 1, 4, 16):
                if (earlier := target - round(seconds / self._stream.time_base)) <= self.origin:
                    break
                self._container.seek(earlier, stream=self._stream)
                if frames := _from_key(_packets(self._container, self._stream, self._delay), target):
                    return frames
        except (load_av("video").FFmpegError, Broken) as error:
            pass_on_interrupt(error)
        return None
