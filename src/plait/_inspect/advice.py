"""The change that is most likely to speed up a stage."""

from __future__ import annotations

from plait._core.node import Node
from plait._inspect.stages import rows
from plait._inspect.timing import Account
from plait._ops.parallel import Calling
from plait._ops.parse import Parse

# Below this for each call, Python's own overhead is most of a function's time, and workers would add to it.
_TINY_CALL_SECONDS = 20e-6


def advise(root: Node, node: Node, account: Account) -> str:
    """What to try first, given the stage that took longest."""
    if isinstance(node, Calling):
        return _for_calls(node, account)
    if node.name == "from_generator":
        return (
            "A generator runs on one thread. Have it yield only keys or paths and do the work in a map with "
            "num_parallel_calls, or use from_sequence if its elements can be made in any order."
        )
    if node.name in ("flat_map", "interleave"):
        return (
            "This includes the datasets that its function makes; profile one of those alone. If they only read "
            "files, give all the names to one reader instead."
        )
    if node.name == "cache":
        return "Until it is full, this includes the stages before it. Profile those alone, or again after one epoch."
    if node.python:
        return (
            f"The function of {node.name} runs on one thread. Move its work into a map with num_parallel_calls "
            "before it."
        )
    if isinstance(node, Parse) and not node.parser.light:
        return (
            "Decoding is most of the work. Give it more cores, store the media at the size that you train on, or "
            "cache() after parse if the decoded data fits in memory."
        )
    if not root.batched:
        return "Elements are handed over one at a time. Add batch(), so that Python runs once for many of them."
    if "files" in node.__dict__:
        return _for_files(root)
    if isinstance(node, Parse):
        return (
            "Name only the features that you use, and store large arrays as raw bytes (RawFeature), which are "
            "copied rather than decoded."
        )
    return (
        "The stage is native already. Larger batches, smaller dtypes or more cores (PLAIT_NUM_THREADS) are what is "
        "left."
    )


def _for_calls(node: Calling, account: Account) -> str:
    keep = " Its results can also be kept with cache()." * (node.name != "random_map")
    if node.workers.processes:
        return "It runs in worker processes already. Give it more of them, or make each call cheaper." + keep
    if node.workers.parallel:
        return (
            "It runs on threads already. Raise num_parallel_calls if it waits for a disk or a network; pass "
            "processes=True if it computes in Python, which holds the GIL." + keep
        )
    if account.seconds < _TINY_CALL_SECONDS * account.elements:
        if node.name == "from_sequence":
            return "Each row is cheap, but is a call of its own. If the rows are arrays, use from_tensor_slices."
        if not node.batched:
            return f"Each call is tiny. Move {node.name} after batch and work on whole arrays."
    if account.busy < account.seconds / 2:
        return f"It mostly waits, so threads should help: pass num_parallel_calls=8 to {node.name}." + keep
    return (
        f"Pass num_parallel_calls=plait.AUTOTUNE to {node.name}, and processes=True unless it spends its time in "
        "code that releases the GIL." + keep
    )


def _for_files(root: Node) -> str:
    if any(row.node.name == "shuffle" and row.node.__dict__.get("buffer_size") is None for row in rows(root)):
        return (
            "A whole shuffle reads from all over the files. On a spinning disk or an object store, give shuffle a "
            "buffer_size, which keeps reads close together."
        )
    return "Reading is the limit. Keep the files uncompressed on a local disk, or cache() them if they fit in memory."
