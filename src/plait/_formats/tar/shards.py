"""A shard's index: which members make each sample, and where they are."""

from __future__ import annotations

import array
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from plait import _native
from plait._core.errors import DataLossError, printable
from plait._core.ragged import splits_of
from plait._formats.tar.members import BLOCK, Damage, Member, Peek, is_header, walk
from plait._storage import array_file
from plait._storage.array_file import Stored
from plait._storage.index_file import Indexed, Offsets, Ranges
from plait._storage.inflate import BrokenStreamError, CutStreamError, packing_of
from plait._storage.opening import Opener
from plait._storage.sniff import looks_like

KEY = "__key__"
MOST_FIELDS = 256
# A remote file is read through a gap of up to so many bytes, which costs less than a new request.
_MOST_PASSED = 16 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard(Indexed):
    """Its records are samples.

    Attributes:
        members: By field and sample, where the data starts and ends. Both are 0 if the sample lacks the field.
    """

    fields: list[str]
    members: Offsets
    keys: Any  # their bytes, end to end
    key_splits: Any
    damaged: int
    links: int


def _text(name: bytes) -> str:
    return printable(name.decode(errors="surrogateescape"))


class _Samples:
    """Groups members as they come. With `skip`, it leaves out what is damaged, and counts that."""

    def __init__(self, name: str, skip: bool) -> None:
        self._name, self._skip = name, skip
        self._numbers: dict[bytes, int] = {}
        self._fields: dict[bytes, int] = {}
        self._members = array.array("Q")  # the field, sample, start and end of each
        self._key: bytes | None = None
        self._own: set[bytes] = set()
        self._links = 0
        self._spoilt, self._beside_damage, self._damaged, self._files = set[int](), set[int](), 0, 0

    def _refuse(self, offset: int, reason: str) -> None:
        if not self._skip:
            raise DataLossError(reason, self._name, offset)

    def add(self, found: Member | Damage) -> None:
        count = len(self._numbers)
        if isinstance(found, Damage):
            self._refuse(*found)
            self._damaged += 1
            self._beside_damage |= {count - 1, count}
            return
        folder, slash, last = found.name.rpartition(b"/")
        stem, dot, field = last.partition(b".")
        self._files += 1
        self._links += bool(stem and dot and found.linked)
        if not (stem and dot) or found.linked:
            return
        key = folder + slash + stem
        number = self._numbers.setdefault(key, count)
        if key != self._key:
            self._key, self._own = key, {KEY.encode()}
            if number < count:
                self._spoilt.add(number)
                self._refuse(
                    found.start - BLOCK,
                    f"the members with the key '{_text(key)}' lie apart, or the key comes twice. Write the shard "
                    "sorted by name, as tar --sort=name does",
                )
        if field in self._own:
            self._spoilt.add(number)
            self._refuse(found.start - BLOCK, f"the key '{_text(key)}' has the field '{_text(field)}' twice")
        self._own.add(field)
        if self._fields.setdefault(field, len(self._fields)) == MOST_FIELDS:
            raise ValueError(
                f"{printable(self._name)} has more than the limit of {MOST_FIELDS} different fields, such as "
                f"'{_text(field)}'. A member's key ends at the first dot of its name, and the rest is its field."
            )
        self._members.extend((self._fields[field], number, found.start, found.start + found.size))

    def stored(self, size: int, copied: bool, trusted: bool) -> Stored:
        if not trusted:
            self._spoilt, self._damaged = set(self._numbers.values()), int(not self._numbers)
        if self._files and not self._numbers:
            raise ValueError(
                f"{printable(self._name)} has no samples, since no name in it is a key, a dot and a field."
            )
        listed = np.frombuffer(self._members, np.uint64).reshape(-1, 4)
        members = np.zeros((len(self._fields), len(self._numbers), 2), np.uint64)
        members[listed[:, 0], listed[:, 1]] = listed[:, 2:]
        # A sample beside damage may have lost members to it, which only a sample that is not can show.
        whole: Any = members[..., 0].all(axis=0) & (
            len(self._beside_damage.intersection(range(members.shape[1]))) < members.shape[1]
        )
        kept: Any = np.ones(len(whole), bool)
        kept[[*self._spoilt, *(at for at in self._beside_damage if 0 <= at < len(whole) and not whole[at])]] = False
        keys = [key for key, keep in zip(self._numbers, kept, strict=True) if keep]
        fields = [field.decode(errors="surrogateescape") for field in self._fields]
        facts = {
            "fields": fields,
            "size": size,
            "copied": copied,
            "links": self._links,
            "damaged": self._damaged + len(self._spoilt),
        }
        members = np.ascontiguousarray(members[:, kept])
        starts = np.where(members[..., 0], members[..., 0], size).min(axis=0, initial=size)
        ends, text = members[..., 1].max(axis=0, initial=0), np.frombuffer(b"".join(keys), np.uint8)
        return Stored(facts, [starts, ends, members, text, splits_of(list(map(len, keys)))])


def index(name: str, peek: Peek, size: int, skip: bool, copied: bool = False, trusted: bool = True) -> Stored:
    """Unless the bytes are `trusted`, every sample counts as damaged."""
    head = peek(0, BLOCK)
    if not is_header(head) and head[257:262] != b"ustar" and (guess := looks_like(head)):
        raise DataLossError(f"this is not a tar file. It looks like {guess}.", name)
    samples = _Samples(name, skip)
    for found in walk(peek, size):
        samples.add(found)
    return samples.stored(size, copied, trusted)


class ShardOpener(Opener[Shard]):
    settings: bool  # whether damage is skipped

    def _shard(self, stored: Stored, segment: Any) -> Shard | None:
        facts, (starts, ends, members, keys, key_splits) = stored
        if (segment.end if segment else self.source.size) != facts["size"] or (facts["copied"] and not segment):
            return None
        ranges = Ranges(starts, ends, facts["size"])
        details = {"fields": facts["fields"], "damaged": facts["damaged"], "keys": keys, "key_splits": key_splits}
        return Shard(
            segment, ranges, self.copy_path * facts["copied"], members=members, links=facts["links"], **details
        )

    def cached(self) -> Shard | None:
        stored = array_file.load(self.index_path)
        if stored is None:
            return None
        return self._shard(stored, self.old_copy(self.copy_segment) if stored.facts["copied"] else self.own_segment())

    def build(self, file: BinaryIO) -> Shard:
        source, skip = self.source, self.settings
        head = file.read(BLOCK)
        segment: _native.Segment | None
        packing = "" if is_header(head) else packing_of(head)
        if packing or (source.remote and not source.remote.info.ranges):
            segment, stored = self.new_copy(lambda copy: self._copy_and_index(file, packing, copy), self.copy_segment)
        else:
            segment, stored = self.own_segment(), index(source.name, self._peeker(file, True), source.size, skip)
        if (shard := self._shard(array_file.store(self.index_path, stored), segment)) is None:
            raise DataLossError("the file changed while it was being indexed", source.name)
        return shard

    def _peeker(self, file: BinaryIO, is_source: bool) -> Peek:
        """For the source itself, or for its copy, in which reading is no progress."""

        def peek(offset: int, count: int) -> bytes:
            self.advance(offset if is_source else 0)
            if is_source and self.source.remote and 0 <= (gap := offset - file.tell()) <= _MOST_PASSED:
                file.read(gap)
            else:
                file.seek(offset)
            return file.read(count)

        return peek

    def _copy_and_index(self, file: BinaryIO, packing: str, copy: BinaryIO) -> Stored:
        trusted = True

        def pieces() -> Iterator[bytes]:
            nonlocal trusted
            try:
                yield from self.pieces(file, packing)
            except BrokenStreamError as error:
                if not self.settings:
                    raise DataLossError(str(error), self.source.name) from None
                # Damage other than a cut may have changed any byte that has come out.
                trusted = isinstance(error, CutStreamError)

        self.write(copy, pieces())
        return index(
            self.source.name, self._peeker(copy, False), copy.seek(0, os.SEEK_END), self.settings, True, trusted
        )
