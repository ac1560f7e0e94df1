"""What the adapters check when a run has several processes."""

from __future__ import annotations

from plait._core.errors import warn
from plait._core.node import Node, stages
from plait._core.system.ranks import Ranks
from plait._core.traits import Values
from plait._ops.ranks.alike import alike, open_leaf
from plait._ops.ranks.share import Share


def share_of(node: Node) -> Share | None:
    """The part that `distribute` gives this rank, if there are several."""
    shares = (found[1] for part in stages(node) if (found := part.uncut()))
    return next((share for share in shares if share.replicas > 1), None)


def _divided(node: Node) -> bool:
    return any(part.divides for part in stages(node))


def check_divided(node: Node, adapter: str, ranks: Ranks) -> None:
    """Warns if several ranks are about to train on the same rows."""
    line = f"ds.batch(global_batch_size).distribute({ranks.arguments})"
    if ranks.total > 1 and not _divided(node):
        warn(
            f"{adapter} found {ranks.total} ranks, but the dataset has no distribute or shard, so every rank reads "
            f"all of it. Give each its slice of every batch, once the ranks have started: {line}. If that is meant, "
            "or each has data of its own, distribute(1, 0) says so."
        )
    elif (share := share_of(node)) and share.replicas == ranks.total and ranks.rank not in (None, share.rank):
        warn(
            f"{adapter} is on rank {ranks.rank}, but distribute was given rank {share.rank}, so ranks may share a "
            f"slice. Call it once the ranks have started, as in Lightning's train_dataloader: {line}."
        )


def for_global_arrays(node: Node, adapter: str) -> Node:
    """The pipeline to run if each element is this process's part of an array that spans processes."""
    if not _divided(node) or not (node.guessed_spec or open_leaf(node.spec, 0)):
        return node
    if share_of(node) is None:
        leaf = open_leaf(node.spec, 0)
    else:
        remade = any(part.values is Values.UNKNOWN and share_of(part) for part in stages(node))
        leaf = open_leaf(node.spec, 1) if remade else None
    if leaf:
        warn(
            f"{adapter} cannot tell that {leaf} has one shape in every process, and if it has not, the global array "
            "is wrong. Fix its shape with padded_shapes, and with drop_remainder=True or distribute's mask."
        )
    return alike(node)
