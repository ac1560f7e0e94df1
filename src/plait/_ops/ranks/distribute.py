"""`distribute`: each rank's slice of every global batch.

The cut is moved up the pipeline to the batches themselves, through the stages that leave a batch as it is. The
stages that take their place keep their names, settings and cells, so that states and draws do not change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait._core import structure
from plait._core.arguments import integer
from plait._core.bases import Elementwise, PassThrough
from plait._core.chunk import Chunk, Positions
from plait._core.errors import warn
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked
from plait._core.specs import reshaped
from plait._core.traits import Values
from plait._ops.order.checks import require_seeded
from plait._ops.ranks.mask import Filled, FilledShare, Masked
from plait._ops.ranks.share import Share, cut_rows


class Sliced(Elementwise):
    """One rank's rows of batches that are computed whole."""

    name, recorded, values = "slice", False, Values.SOME

    share: Share

    def _spec(self) -> Any:
        def local(leaf: Any) -> Any:
            known = leaf.shape and leaf.shape[0] is not None
            return reshaped(leaf, (self.share.size(leaf.shape[0]), *leaf.shape[1:])) if known else leaf

        return structure.map_leaves(local, self.input.spec)

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        return frozenset(map(self.share.size, self.input.batch_sizes))

    def uncut(self) -> tuple[Node, Share]:
        return self.input, self.share

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return cut_rows(chunk, lambda _, size: self.share.rows(size))


class Distribute(PassThrough):
    """Stands where `distribute` was called, over an input that has been cut already."""

    name, shown, divides = "distribute", "num_replicas=share.replicas rank=share.rank", True

    share: Share

    def whole_batches(self) -> None:
        return None

    def for_rank(self, share: Share, cut: Callable[[Node], Node]) -> None:
        return None

    def check_unnamed_epoch(self, epoch: int) -> None:
        if epoch and self.share.replicas > 1:
            raise ValueError(
                f"This loop would run epoch {epoch} of a distributed dataset, by this process's own count. One extra "
                "iter() on any rank would silently put it out of step with the others, so name the epoch: "
                "for batch in ds.at_epoch(epoch)."
            )


def _cut(node: Node, share: Share, doubts: list[str]) -> Node:
    """The node with each of its batches cut. What deserves a warning is added to `doubts`."""
    twin = node.for_rank(share, lambda part: _cut(part, share, doubts)) if node.batched else node
    if twin is not None:
        return twin
    advice = (
        "Put distribute directly after batch or padded_batch."
        if node.indexed
        else "Only an indexed dataset can be read in part; cache() makes a finite stream indexed."
    )
    source = node.name if node.indexed else "a stream"
    doubts.append(f"After {source}, every rank computes each whole global batch and keeps a slice of it. {advice}")
    return sliced(node, share)


def sliced(node: Node, share: Share) -> Node:
    """A rank's share of batches that are computed whole."""
    return Filled(node, share, max(node.batch_sizes)) if isinstance(share, FilledShare) else Sliced(node, share)


def distribute(node: Node, num_replicas: Any, rank: Any, allow_empty: Any, mask: Any) -> Node:
    replicas = integer("num_replicas", num_replicas, 1)
    if not isinstance(mask, str | None):
        raise TypeError(f'mask is the name of the leaf to add, such as "valid", not {mask!r}.')
    if mask is not None and allow_empty:
        raise ValueError("With a mask no slice is empty, so omit allow_empty.")
    share = (Share if mask is None else FilledShare)(
        replicas, integer("rank", rank, 0, replicas - 1), bool(allow_empty)
    )
    if not node.batched:
        raise ValueError(
            "distribute slices global batches, so it needs a batch before it: "
            "ds.batch(global_batch_size).distribute(num_replicas, rank)."
        )
    require_seeded(node, "distribute")
    doubts: list[str] = []
    local = node if replicas == 1 and mask is None else _cut(node, share, doubts)
    for doubt in dict.fromkeys(doubts if replicas > 1 else ()):
        warn(doubt)
    if mask is not None:
        local = checked(Masked(local, mask, len(node.batch_sizes) == 1), "spec")
    return Distribute(local, share)
