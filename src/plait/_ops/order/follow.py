"""Followers: inputs that cycle beside a lead, and carry on in each epoch where the last one left them."""

from __future__ import annotations

from plait._core.bases import with_input
from plait._core.errors import warn
from plait._core.node import INFINITE, Node
from plait._core.seeds import EPOCHS
from plait._core.traits import Work
from plait._ops.order.repeat import Passes, Repeat


class Follow(Passes):
    """Position `i` of epoch `e` is element ``e * stride + i`` of the input's endless repetition."""

    name = "follow"

    stride: int
    if_empty: str

    def _length(self) -> int:
        return INFINITE

    def used(self, epoch: int) -> int:
        """How much of the repetition the epochs before this one have taken."""
        return epoch * self.stride

    def start(self, epoch: int) -> tuple[int, int]:
        if not self.input.length:
            raise ValueError(self.if_empty)
        return divmod(self.used(epoch) % (self.input.limit * EPOCHS), self.input.limit)


def _if_empty(role: str) -> str:
    return f"{role} is empty, so it has nothing to cycle through."


def check_follower(follower: Node, lead: Node, role: str) -> None:
    """Raises for an empty follower, and warns of one that cannot carry on, without reading data."""
    if follower.free_length and follower.length == 0:
        raise ValueError(_if_empty(role))
    if not (follower.indexed and lead.indexed) and not (lead.free_length and lead.length == INFINITE):
        reason = "is a stream" if lead.indexed else "follows a stream"
        warn(
            f"{role} {reason}, so it restarts each epoch instead of carrying on. cache() makes a finite stream indexed."
        )


def _one_pass(node: Node) -> Node:
    """The node without its outer endless repeats, whether or not a prefetch follows them."""
    if (cycled := node.cycled()) is not None:
        return _one_pass(cycled)
    if node.work is Work.AHEAD and (inner := _one_pass(node.inputs[0])) is not node.inputs[0]:
        return with_input(node, inner)
    return node


def follow(follower: Node, lead: Node, role: str) -> Node:
    """The follower as an endless node to be read beside the lead. It may need the lengths of both."""
    if follower.indexed and follower.length == 0:
        raise ValueError(_if_empty(role))
    # An endless repeat is its own endless repetition, and reaching through it keeps offsets exact past 2**63.
    follower = _one_pass(follower)
    if not (follower.indexed and lead.indexed) or lead.length == INFINITE:
        return Repeat(follower, None, _if_empty(role))
    return Follow(follower, lead.length, _if_empty(role))
