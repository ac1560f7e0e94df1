"""`unroll`: one element for each step of each episode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Unary
from plait._core.chunk import Chunk, Positions, columns_of
from plait._core.episodes import Episodes, Wanted
from plait._core.faults import of_whole_dataset
from plait._core.fused.columns import Applied, leaves
from plait._core.fused.program import Program
from plait._core.lazy import lazy
from plait._core.node import INFINITE, Epochs, Node, Run, checked, drawing_stages, require_indexed
from plait._core.ragged import splits_of
from plait._core.specs import TensorSpec
from plait._core.structure import Path
from plait._core.traits import Epoch, Fusion, Order, Values, Work
from plait._ops.batch.whole_episodes import WholeEpisodes, changes_with_epoch, window_spec
from plait._storage.cache_folder import block_limit
from plait._storage.remote import AHEAD_BYTES

MASKS = "in_episode"
Offsets = int | tuple[int, ...]
_ENDLESS = "unroll needs a finite dataset. Put it before repeat and mix, or after take."
_MOST_OFFSET, _MOST_IN_WINDOW, _MOST_AHEAD = 2**61, 1 << 20, 4096


def _with_masks(tree: Any, masks: Any) -> Any:
    layout = structure.layout_of(tree)
    if layout is None or layout.kind not in (dict, tuple):
        raise ValueError(
            f"unroll adds {MASKS!r} to each element, so those must be dicts or plain tuples, not {layout}."
        )
    if MASKS in layout.keys:
        raise ValueError(f"unroll adds {MASKS!r} to each element, but they have that key already.")
    return {**tree, MASKS: masks} if layout.kind is dict else (*tree, masks)


class _Masked(Applied):
    """Its sources are the steps and their masks."""

    def leaves(self, program: Program) -> Any:
        return _with_masks(*(leaves(program, source) for source in self.sources))


class Unroll(Unary):
    name = "unroll"
    values, order, epochs, replay = Values.COMPUTED, Order.POSITIONS, Epoch.FIXED, ""
    batched = endless = free_length = False

    windows: tuple[tuple[Any, Offsets], ...]

    @lazy
    def _offsets(self) -> dict[Path, Offsets]:
        """The offsets of each leaf that has steps."""
        spec, given = self.input.spec, dict[Path, Offsets]()
        for key, offsets in self.windows:
            if (path := structure.require(spec, key, self.name)) in given:
                raise ValueError(f"unroll was given {structure.path_name(path)} twice.")
            given[path] = offsets
        found = {}
        for path, leaf in structure.leaves(spec):
            if covering := [part for part in given if structure.under(path, [part])]:
                if not isinstance(leaf, TensorSpec) or leaf.shape == ():
                    raise ValueError(
                        f"unroll's key {structure.key_of(covering[0])!r} covers {structure.path_name(path)}, which has "
                        f"no axis of steps: it is {leaf}. Leaves that no key covers are repeated."
                    )
                found[path] = given[max(covering, key=len)]
        if not found:
            raise ValueError("unroll's keys cover no leaf, so there are no steps.")
        return found

    @lazy
    def _episodes(self) -> Episodes:
        stepped = list(self._offsets)
        return self.input.episodes(stepped, None) or WholeEpisodes(self.input, stepped)

    @lazy
    def _bounds(self) -> Positions:
        """Where each episode's steps start."""
        count = self.input.length
        if count == INFINITE:
            raise ValueError(_ENDLESS)
        run = Run(self.input)
        try:
            return splits_of(self._episodes.lengths(run, *_native.span(0, 0, count)) if count and self.spec else [])
        except Exception as error:
            of_whole_dataset(error)
            raise
        finally:
            run.stop()

    @lazy
    def work(self) -> Work:
        return self._episodes.work if self.input.free_spec else Work.PYTHON

    @lazy
    def fusion(self) -> Fusion:
        return Fusion.STARTS if self.work is Work.PYTHON else Fusion.JOINS

    def _length(self) -> int:
        return int(self._bounds[-1])

    def _spec(self) -> Any:
        sizes = {path: None if isinstance(own, int) else len(own) for path, own in self._offsets.items()}
        steps = structure.map_paths(
            lambda path, leaf: window_spec(leaf, sizes[path]) if path in sizes else leaf, self.input.spec
        )
        return _with_masks(
            steps, structure.nested({path: TensorSpec((size,), bool) for path, size in sizes.items() if size})
        )

    def parameters(self) -> dict[str, Any]:
        return {"windows": sorted([repr(key), offsets] for key, offsets in self.windows), "steps": self.length}

    def holds_batches(self) -> bool:
        return False

    def notes(self) -> Sequence[str]:
        return self._episodes.notes() if "length" in vars(self) and self.length else ()

    def advice(self, root: Node, account: Any) -> str:
        return (
            "Its time includes that of reading and decoding the steps. Name only the leaves that you use, and cover "
            "each that has steps with a key, since the others are repeated whole."
        )

    def _wanted(self, positions: Positions) -> tuple[Wanted, dict[Path, Any]]:
        """What to read, and the masks."""
        bounds = self._bounds
        episodes = np.searchsorted(bounds, positions, "right") - 1
        step, last = positions - bounds[episodes], bounds[episodes + 1] - bounds[episodes] - 1
        clamped, masks = dict[Offsets, Positions](), dict[Offsets, Any]()
        for offsets in set(self._offsets.values()):
            steps = np.add.outer(step, offsets)
            clamped[offsets] = np.minimum(np.maximum(steps, 0), last if steps.ndim == 1 else last[:, None])
            masks[offsets] = steps == clamped[offsets]
        wanted = Wanted(
            np.zeros(len(step), np.uint64), episodes, {path: clamped[own] for path, own in self._offsets.items()}
        )
        return wanted, {path: masks[own].copy() for path, own in self._offsets.items() if not isinstance(own, int)}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        wanted, masks = self._wanted(positions)
        steps = self._episodes.read(run, wanted)
        if self.work is Work.WAITS:
            self._read_ahead(run, positions, steps.nbytes)
        return _Masked(None, positions, steps, columns_of(structure.nested(masks), len(positions)))

    def _read_ahead(self, run: Run, positions: Positions, size: int) -> None:
        """Announces the next steps if these, of so many bytes, go on from the last. Their pieces show no such order."""
        (last, told), first, stop = run.memory.get(self, (-1, 0)), int(positions[0]), int(positions[-1]) + 1
        told = max(told, stop) if first == last else stop
        ahead = min(min(AHEAD_BYTES, block_limit() // 4) * len(positions) // max(size, 1), _MOST_AHEAD)
        count = min(stop + ahead, self.length) - told
        if first == last and stop - first == len(positions) and told - stop <= ahead // 2 and count > 0:
            self.expect(run, *_native.span(0, told, count), 0.0)
            told += count
        run.memory[self] = stop, told

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        self._episodes.expect(run, self._wanted(positions)[0], share)


def _as_offsets(key: Any, given: Any) -> Offsets:
    name = f"An offset of {key!r}"
    if not isinstance(given, Iterable) or getattr(given, "ndim", None) == 0:
        return integer(name, given, -_MOST_OFFSET, _MOST_OFFSET)
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str | bytes):
        raise TypeError(f"The offsets of {key!r} must be an integer, or a list or range of them, not {given!r}.")
    if not 0 < len(given) <= _MOST_IN_WINDOW:
        raise ValueError(f"The window of {key!r} must have from 1 to 2**20 offsets, not {len(given)}.")
    return tuple(integer(name, offset, -_MOST_OFFSET, _MOST_OFFSET) for offset in given)


def unroll(node: Node, windows: Any) -> Node:
    if not isinstance(windows, Mapping):
        raise TypeError(
            f"windows must be a dict from keys to offsets, such as {{'action': range(4)}}, not {windows!r}."
        )
    if not windows:
        raise ValueError("windows is empty, so unroll cannot tell which leaves have steps.")
    unrolled = Unroll(node, tuple((key, _as_offsets(key, given)) for key, given in windows.items()))
    require_indexed(node, "unroll")
    if node.endless:
        raise ValueError(_ENDLESS)
    if changing := changes_with_epoch(node):
        raise ValueError(
            f"unroll needs the same episodes in every epoch, but {changing.called} before it changes them. Unroll "
            f"first, and then {changing.called}."
        )
    for part, cell in drawing_stages(node):
        if cell.drawn:
            raise ValueError(
                f"unroll needs the same episodes in every run, but {part.called} before it has no explicit seed. Pass "
                f"seed= to {part.called}."
            )
    return checked(unrolled, "spec")
