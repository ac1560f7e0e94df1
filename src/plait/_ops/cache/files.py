"""`cache(filename)`: a saved dataset that remembers which pipeline filled it."""

from __future__ import annotations

from typing import Any

from plait._core.chunk import Chunk, Positions
from plait._core.cursor import Cursor
from plait._core.errors import DataLossError, printable, warn
from plait._core.faults import of_whole_dataset, suppress
from plait._core.lazy import lazy
from plait._core.node import Epochs, GatherCursor, Node, Run
from plait._core.system.locks import new_lock
from plait._formats.saved.folder import Folder
from plait._ops.cache.base import Cache, Seeds, acquired
from plait._ops.cache.fingerprint import fingerprint
from plait._ops.cache.save import refuse_shared_folder, write_shards
from plait._ops.sources.load import Load, open_saved


class FileCache(Cache):
    replay = ""

    folder: Folder

    @lazy
    def _opened(self) -> dict[Seeds, Load]:
        return {}

    @lazy
    def _lock(self) -> Any:
        return new_lock()

    def _length(self) -> int:
        # Indexing the input's files only to count them would be work that a whole cache is meant to save.
        return self.input.length if self.free_length else self.count(Run(self))

    def writes_to(self) -> str:
        return self.folder.path

    def _stored(self, run: Run) -> Load:
        seeds = self.seeds_in(run)
        if seeds not in self._opened:
            self.require_finite()
            with acquired(self._lock, run):
                if seeds not in self._opened:
                    self._opened[seeds] = self._open(run, tuple(seed for _, seed in seeds))
        return self._opened[seeds]

    def _open(self, run: Run, seeds: tuple[int, ...]) -> Load:
        before = fingerprint(self.input, unseen := list[str]())
        if what := printable("; or ".join(list(dict.fromkeys(unseen))[:3])):
            warn(
                f"The cache in {self.folder} cannot see into {what}. It will not notice a change there, so delete the "
                "folder after one, or have the function use a path or plain data."
            )
        # A cache that is whole needs no lock, and so no right to write.
        if not isinstance(found := self._look(before, seeds), str):
            return found
        with self.folder.saving(None, run.check) as save:
            # Another process, such as another rank, may have filled it meanwhile.
            if not isinstance(found := self._look(before, seeds), str):
                return found
            if found:
                warn(f"The cache in {self.folder} {found}, so it is being filled again.")
            description = write_shards(self.input, run.child(), save, "Caching")
            # Functions that count their calls, or build a table on the first one, look different once they have run.
            fingerprints = tuple(dict.fromkeys([before, fingerprint(self.input)]))
            save.commit(description := description._replace(fingerprints=fingerprints, seeds=seeds))
            return _indexed(open_saved(self.folder, description))

    def _look(self, wanted: str, seeds: tuple[int, ...]) -> Load | str:
        """The cache if it is this pipeline's, or else what is wrong with the one that is there, if there is one."""
        try:
            description = self.folder.description()
            if description is None:
                return ""
            if not description.fingerprints:
                raise FileExistsError(
                    f"{self.folder} holds a dataset that save() wrote, which a cache would overwrite. Read it with "
                    "Dataset.load, or give cache another folder."
                )
            if wanted not in description.fingerprints:
                return "is of another pipeline, or its functions or data have changed"
            if seeds != description.seeds:
                return "was filled with other seeds"
            return _indexed(open_saved(self.folder, description))
        except DataLossError as error:
            return f"is damaged ({error})"

    def count(self, run: Run) -> int:
        return self._stored(run).length

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        stored = self._stored(run)
        self.check_count(stored.length)
        return stored.gather(run, epochs, positions)

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        if (stored := self._opened.get(self.seeds_in(run))) and stored.length == self.length:
            stored.expect(run, epochs, positions, share)

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        return _FilledFirst(self, run, epoch)


class _FilledFirst(GatherCursor):
    """Fills the cache under its own run, which can be stopped, before anything asks for the length."""

    _node: FileCache

    def _read(self, count: int) -> Chunk | None:
        try:
            self._node.count(self._run)
        except Exception as error:
            of_whole_dataset(error)
            raise
        return super()._read(count)


def _indexed(stored: Load) -> Load:
    """Opens the shards now, so that they can still be read if another pipeline takes over the folder."""
    if stored.input.length != stored.length:
        raise stored.miscounted(stored.input.length)
    return stored


def _take_seeds(node: FileCache) -> None:
    """Makes the omitted seeds those that the cache was filled with, which are as good a draw as any.

    Otherwise ``list_files(...).interleave(...).cache(filename)`` would be filled again by every process.
    """
    cells = node.drawn_cells
    if cells and not any(cell.count for cell in cells):
        with suppress(DataLossError, OSError):
            found = node.folder.description()
            if found and len(found.seeds) == len(cells) and fingerprint(node.input) in found.fingerprints:
                for cell, seed in zip(cells, found.seeds, strict=True):
                    cell.seed = seed


def file_cache(node: Node, filename: Any) -> Node:
    cached = FileCache(node, Folder.at(filename))
    refuse_shared_folder(node, cached.folder)
    _take_seeds(cached)
    return cached
