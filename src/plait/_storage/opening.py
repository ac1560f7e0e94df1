"""Opening a dataset's files for random access. What that needs of each is built once, and kept in the cache folder."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Generic, TypeVar

from plait import _native
from plait._core import faults
from plait._core.errors import printable
from plait._core.system.progress import progress
from plait._core.system.threads import thread_count
from plait._runtime.threads import Check, carry_on, each
from plait._storage import cache_folder
from plait._storage.data_file import DataFile
from plait._storage.inflate import unpacked

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_AT_ONCE = 4
_MOST_AT_ONCE = 32  # each holds three descriptors


class CopyError(OSError):
    """A plain copy of a file could not be written."""


@contextlib.contextmanager
def writing_copy(source: DataFile) -> Iterator[None]:
    """Tells a failure to write the copy from a failure to read the source."""
    try:
        yield
    except OSError as error:
        faults.pass_on_interrupt(error)
        reason = (
            f"Cannot write a plain copy of {printable(source.name)} ({error.strerror or error}). Point "
            "PLAIT_CACHE_DIR and TMPDIR at a disk with room for it."
        )
        raise faults.outside(CopyError(error.errno, reason)) from None


@contextlib.contextmanager
def scratch(source: DataFile) -> Iterator[BinaryIO]:
    """A temporary file for a plain copy."""
    with writing_copy(source):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # After a failed write, closing tries it again.
        with faults.suppress(OSError):
            file.close()


def segment_of(name: str, path: str, file: BinaryIO, mapped: bool, copy: bool = False) -> _native.Segment:
    size = os.fstat(file.fileno()).st_size
    found = _native.mapped_segment(name, path, file.fileno(), size, copy) if mapped else None
    return found or _native.file_segment(name, path, file.fileno(), size, copy)


class Opener(Generic[T]):
    """Opens one version of one file. A format says how to find what it needs in the cache, and how to build that.

    Args:
        file: The source, open, if it is local. A remote one is opened only if it has to be read.
        advance: Takes the bytes of the source that have been read so far, and raises if the work is not wanted.

    Attributes:
        settings: Those of its `FileSet`. A subclass declares their type.
        context: Likewise.
    """

    index_kind = "index"

    def __init__(
        self, source: DataFile, file: BinaryIO | None, file_set: FileSet[T], advance: Callable[[int], None]
    ) -> None:
        self.source, self.file, self.file_set, self.advance = source, file, file_set, advance
        self.settings, self.context = file_set.settings, file_set.context
        identity, version = self.identity(), source.version(file)
        self.index_path = cache_folder.entry(identity, version, self.index_kind)
        self.copy_path = cache_folder.entry(identity, version, "inflated")
        self._spent = 0

    def identity(self) -> Any:
        """What sets its entries apart from those of other files, formats and settings. Renaming a class loses them."""
        return self.source.identity, type(self).__name__, self.settings

    def cached(self) -> T | None:
        """None if it must be built."""
        raise NotImplementedError

    def build(self, file: BinaryIO) -> T:
        raise NotImplementedError

    def pieces(self, file: BinaryIO, packing: str = "") -> Iterator[bytes]:
        """The source's contents, as `unpacked` gives them, reporting its progress."""
        for piece in unpacked(file, packing):
            self.advance(file.tell())
            yield piece

    def own_segment(self) -> _native.Segment | None:
        """The source itself, unless it is remote."""
        source = self.source
        return None if self.file is None else segment_of(source.name, source.path, self.file, self.file_set.mapped)

    def copy_segment(self, copy: BinaryIO, path: str) -> _native.Segment:
        # Mapped whatever its size, it outlives the clearing of the cache.
        return segment_of(self.source.name, path, copy, True, bool(path))

    def spend(self, size: int) -> None:
        """Counts bytes that are about to be written to the copy."""
        self._spent += size
        self.file_set.allowance.spend(self.source.name, self.copy_path, size)

    def refund(self) -> None:
        self.file_set.allowance.refund(self._spent)
        self._spent = 0

    def write(self, copy: BinaryIO, pieces: Iterable[Any]) -> None:
        for piece in pieces:
            self.spend(len(piece))
            with writing_copy(self.source):
                copy.write(piece)
        with writing_copy(self.source):
            copy.flush()

    def old_copy(self, load: Callable[[BinaryIO, str], R | None]) -> R | None:
        """What `load` makes of the copy in the cache folder, if there is one."""
        with faults.suppress(OSError), open(self.copy_path, "rb", buffering=0) as copy:
            if (found := load(copy, self.copy_path)) is not None:
                self.file_set.allowance.reuse(self.source.name, self.copy_path, os.fstat(copy.fileno()).st_size)
            return found
        return None

    def new_copy(self, fill: Callable[[BinaryIO], Any], load: Callable[[BinaryIO, str], R]) -> tuple[R, Any]:
        """What `load` makes of a copy, and what `fill` gave. If the folder will not take it, it has no path."""
        if target := cache_folder.create(self.copy_path):
            with faults.suppress(CopyError), target:
                made = fill(target.file)
                # The folder may have been emptied meanwhile.
                with writing_copy(self.source):
                    target.commit()
                    with open(self.copy_path, "rb", buffering=0) as copy:
                        return load(copy, self.copy_path), made
            self.refund()
        with scratch(self.source) as copy:
            made = fill(copy)
            return load(copy, ""), made


class FileSet(Generic[T]):
    """Opens the files of one dataset.

    Args:
        settings: Plain data that decides what is built.
        context: Whatever else the openers need.
    """

    def __init__(
        self, opener: type[Opener[T]], sources: Sequence[DataFile], settings: Any = None, context: Any = None
    ) -> None:
        self.opener, self.sources, self.settings, self.context = opener, sources, settings, context
        # Mapping saves a system call for each record. But for data that cannot stay in memory, each fault reads far
        # more than its record.
        self.mapped = sum(source.size for source in sources if not source.remote) <= cache_folder.memory_bytes() // 2
        self.allowance = cache_folder.Allowance()
        self.report: Callable[[int], None] = lambda amount: None

    def open(self, source: DataFile, check: Check = carry_on, build: bool = True, wait: bool = True) -> T | None:
        """None if it is not in the cache and either `build` is False or, without `wait`, another is building it."""
        done = 0

        def advance(offset: int) -> None:
            nonlocal done
            check()
            if offset > done:
                self.report(offset - done)
                done = offset

        with contextlib.ExitStack() as stack:
            file = None if source.remote else stack.enter_context(source.open())
            opener = self.opener(source, file, self, advance)
            found = opener.cached()
            if found is None and build and stack.enter_context(cache_folder.building(opener.index_path, wait)):
                found = opener.cached()
                found = opener.build(file or stack.enter_context(source.open(check))) if found is None else found
            if found is not None and build:
                advance(source.size)
            return found

    def open_all(self, title: str = "Indexing") -> list[T]:
        sources = self.sources
        opened = [self.open(source, build=False) for source in sources]
        if unbuilt := [source for source, found in zip(sources, opened, strict=True) if found is None]:
            remote = any(source.remote for source in unbuilt)
            at_once = _REMOTE_AT_ONCE if remote else min(thread_count(), _MOST_AT_ONCE)
            with progress(title, sum(source.size for source in unbuilt)) as self.report:
                # Files that another process is building are left until last, so that ranks share the work.
                for wait in (False, True):
                    missing = [place for place, found in enumerate(opened) if found is None]
                    built = each(functools.partial(self.open, wait=wait), [sources[at] for at in missing], at_once)
                    for place, found in zip(missing, built, strict=True):
                        opened[place] = found
            self.report = lambda amount: None
        return [found for found in opened if found is not None]
