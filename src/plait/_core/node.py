"""Nodes, the immutable stages of a pipeline, and the run that evaluates them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from plait import _native
from plait._core import seeds
from plait._core.chunk import Array, Chunk, Failure, Positions, pieces
from plait._core.cursor import START, Cursor, Mark, Replay
from plait._core.episodes import Episodes
from plait._core.errors import StateError, Stopped
from plait._core.faults import Fault, fault_of, interrupted_frame, of_whole_dataset
from plait._core.lazy import lazy
from plait._core.postponed import Postponed
from plait._core.seeds import Cell
from plait._core.stage import stage
from plait._core.structure import Path
from plait._core.system.threads import thread_count
from plait._core.system.weak_list import WeakList
from plait._core.traits import Epoch, Fusion, Lanes, Lineage, Order, Pacing, Values, Work

Epochs = NDArray[np.uint64]
# As `Node.gather`, for several nodes. The first positions are the number of each row's node, its *owner*.
GatherEach = Callable[["Run", Positions, Epochs, Positions], Chunk]

INFINITE = -1
UNKNOWN = -2
MAX_LENGTH = 2**63 - 1
# What `Node.seek` returns when the node's own cursor cannot start at a position.
NO_SEEK = object()
# So many elements may fail before the search for a sound one ends.
_MOST_PROBED = 32


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Node:
    """One stage. An indexed node answers `gather`; a stream, or a `sequential` node, makes a `cursor`.

    Nodes reach their inputs only through the `Run`, which is where timing and stopping wrap them. They learn about
    each other from the traits and methods here, never from a name or a class. Each default is the safe answer.
    """

    # The method that builds it. States and salts hold this name, so it is frozen once released.
    name: ClassVar[str]
    # The attributes that its label shows, parted by spaces; "a=" shows one with its name, "a=b" as "a".
    shown: ClassVar[str] = ""
    # False if states and salts leave it out, so that it may differ between a run and its resume.
    recorded: ClassVar[bool] = True
    # True if it gives each rank its own part, so that all ranks must agree on its input's order.
    divides: ClassVar[bool] = False
    # True for a source whose fields are files and settings, so that what is learnt of it can be kept for a later run.
    in_files: ClassVar[bool] = False

    work = Work.PYTHON
    values = Values.UNKNOWN
    order = Order.VALUES
    epochs = Epoch.OWN
    fusion = Fusion.NONE
    # On a stream: what it does again to resume, or nothing if its cursor saves its place.
    replay = "runs again from the start of its epoch"
    # What `explain` adds on how it resumes.
    resume_note = ""
    # True if its cursor hands on its inputs' elements in order, with no need to make them.
    forwards = False
    # True for a shuffle within windows, which can be read in lanes.
    windowed = False

    def __init_subclass__(cls) -> None:
        stage(cls)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def inputs_as_built(self) -> tuple[Node, ...]:
        """What states and salts go by. They differ from `inputs` in a stage that reads through some of its own."""
        return self.inputs

    @property
    def input_keys(self) -> Sequence[Any]:
        """What the user calls each input."""
        return range(len(self.inputs))

    @property
    def called(self) -> str:
        """The method to which the user gave its arguments."""
        return self.name

    @property
    def own_cell(self) -> Cell | None:
        """Its seed and count: the field `cell`, if it has one."""
        return self.__dict__.get("cell")

    @lazy
    def length(self) -> int:
        """The number of elements in an epoch, `INFINITE` or `UNKNOWN`."""
        length = self._length()
        if length > MAX_LENGTH:
            raise ValueError(f"{self.name} would have {length} elements, more than the limit of 2**63 - 1.")
        return length

    def _length(self) -> int:
        return UNKNOWN

    @property
    def limit(self) -> int:
        """As `length`, with the first position that cannot be named in the place of `INFINITE`."""
        return MAX_LENGTH if self.length == INFINITE else self.length

    @lazy
    def spec(self) -> Any:
        """The structure of `TensorSpec`s that describes an element."""
        return self._spec()

    def _spec(self) -> Any:
        raise NotImplementedError

    def parameters(self) -> dict[str, Any]:
        """The JSON-safe settings that a state must share with its pipeline. The seed is added for it."""
        return {}

    # What follows from the traits, for the pipeline that ends here

    @lazy
    def height(self) -> int:
        """The most stages on a way from a source to here."""
        return 1 + max([node.height for node in self.inputs], default=0)

    @lazy
    def indexed(self) -> bool:
        """Whether it answers `gather`. Otherwise it is a stream."""
        return type(self).gather is not Node.gather and all(node.indexed for node in self.inputs)

    @lazy
    def sequential(self) -> bool:
        """Whether, though indexed, it is better read in order through its own cursor."""
        return self.order in (Order.FORWARD, Order.SAME) and any(node.sequential for node in self.inputs)

    @lazy
    def postponable(self) -> bool:
        """Whether it is indexed, or is a stream with elements from something that is, which need not all be made."""
        unseen = (node for index, node in enumerate(self.inputs) if not self.looks_at(index))
        return self.indexed or (self.forwards and any(node.postponable for node in unseen))

    @lazy
    def instant(self) -> bool:
        """Whether `gather` runs no user code and waits for nothing."""
        return self.work not in (Work.PYTHON, Work.WAITS) and all(node.instant for node in self.inputs)

    @lazy
    def brief(self) -> bool:
        """Whether reading it in order runs no user code and waits for nothing."""
        if self.indexed:
            return self.instant and not self.sequential
        unseen = all(node.brief and not self.looks_at(index) for index, node in enumerate(self.inputs))
        return self.instant and self.forwards and unseen

    @lazy
    def cheap(self) -> bool:
        """Whether making an element again costs about as little as copying it."""
        return self.instant and self.work is not Work.DECODES and all(node.cheap for node in self.inputs)

    @lazy
    def calls_user(self) -> bool:
        """Whether reading its elements may run the user's code, other than once to fill a cache."""
        if self.epochs is Epoch.STORED:
            return False
        return self.values is Values.UNKNOWN or any(node.calls_user for node in self.inputs)

    @lazy
    def pacing(self) -> Pacing:
        """The most that any stage asks of the size of a read."""
        return Pacing(*map(max, zip(Pacing(), *(node.pacing for node in self.inputs), strict=True)))

    @lazy
    def lineage(self) -> Lineage:
        """What the stages have made of the leaves that their specs do not show."""
        before = [node.lineage for node in self.inputs]
        if self.values is Values.UNKNOWN:
            before = [
                one._replace(sample_rates=frozenset(), former_rates=one.sample_rates | one.former_rates)
                for one in before
            ]
        return Lineage(*(own.union(*others) for own, *others in zip(self._own_lineage(), *before, strict=True)))

    def _own_lineage(self) -> Lineage:
        return Lineage()

    @lazy
    def batched(self) -> bool:
        """Whether its elements are, or hold, batches."""
        return any(node.batched for node in self.inputs)

    @lazy
    def batch_sizes(self) -> frozenset[int]:
        """How many rows those batches have when they are full."""
        return frozenset[int]().union(*(node.batch_sizes for node in self.inputs if node.batched))

    @lazy
    def free_length(self) -> bool:
        """Whether `length` reads no data, and so may be checked while the pipeline is being built."""
        return all(node.free_length for node in self.inputs) if self.inputs else not self.indexed

    @lazy
    def free_spec(self) -> bool:
        """Whether `spec` reads no data and runs no user code."""
        return self.values is not Values.UNKNOWN and all(node.free_spec for node in self.inputs)

    @lazy
    def guessed_spec(self) -> bool:
        """Whether `spec` rests on the first few elements, so that an axis which looks fixed may not be."""
        guesses = self.values is Values.UNKNOWN or not self.inputs
        return not self.free_spec and (guesses or any(node.guessed_spec for node in self.inputs))

    @lazy
    def endless(self) -> bool | None:
        """Whether it has no end, or None if only reading data would tell."""
        if self.free_length:
            return self.length == INFINITE
        finite = self.inputs and all(node.endless is False for node in self.inputs)
        return False if finite and self.epochs is not Epoch.SEVERAL else None

    @property
    def holds_epoch(self) -> bool:
        """Whether it reads the same epoch of its input, whichever it is asked for."""
        return self.epochs in (Epoch.FIXED, Epoch.STORED)

    @lazy
    def salt(self) -> int:
        """Sets apart the draws of operators that share a seed."""
        return self.salted([node.salt for node in self.inputs_as_built])

    def salted(self, salts: list[int]) -> int:
        """Its salt, if its inputs have these."""
        return seeds.salt(self.name, salts) if self.recorded else salts[0]

    # What other stages ask of it

    def looks_at(self, index: int) -> bool:
        """Whether the values of this input decide its order."""
        return self.order is Order.VALUES

    def input_needed(self, index: int, count: int | None) -> int | None:
        """How many of this input's first elements its own first `count` are made from. None is any number."""
        return count if self.order is Order.SAME else None

    def holds_batches(self) -> bool:
        """As `batched`, but it may run the user's code to see into inner datasets."""
        return self.batched or any(node.holds_batches() for node in self.inputs)

    def whole_batches(self) -> tuple[int, Node] | None:
        """If its elements are untouched batches of one size: that size, and the node of their rows."""
        return None

    def ends_short(self) -> bool:
        """Whether a pass is sure to end with a batch that is smaller than the others. It may need lengths."""
        return self.batched and any(node.ends_short() for node in self.inputs)

    def for_rank(self, share: Any, cut: Callable[[Node], Node]) -> Node | None:
        """A twin that makes only one rank's share of each batch, or None. `cut` makes such a twin of any input."""
        return None

    def lane_source(self) -> Node:
        """The stage whose passes lie end to end in its own positions, each element made from that at its place."""
        return self

    def cycled(self) -> Node | None:
        """If all that it does is repeat another node without end: that node."""
        return None

    def uncut(self) -> tuple[Node, Any] | None:
        """If this is where batches are cut for a rank: the node of the whole batches, and the rank's share."""
        return None

    def block_source(self) -> Node | None:
        """The source whose positions are its own, if that is cheap to read only in whole blocks."""
        return None

    def block_lengths(self) -> Positions:
        """On a `block_source`: how many elements each of its blocks has."""
        raise NotImplementedError

    def hold_blocks(self, run: Run, blocks: Positions) -> None:
        """Tells a `block_source` the blocks of the next `gather`, followed by those that will be needed after it."""

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        """The length of one leaf's first axis in each of these elements, or None if only making them would tell."""
        return None

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        """A way to read single steps of these leaves, if it has one that makes less than whole elements.

        With a `parser`, its elements are records, and the leaves are those that the parser makes of them.
        """
        return None

    def record_set(self) -> Any:
        """The files, if its elements are their records."""
        return None

    def data_version(self) -> Any:
        """For a file cache's fingerprint: what changes when files do that its fields only name."""
        return None

    def writes_to(self) -> str | None:
        """The folder that it locks while it is being read."""
        return None

    def notes(self) -> Sequence[str]:
        """What `explain` adds on how it runs."""
        return ()

    def advice(self, root: Node, account: Any) -> str | None:
        """What to try first if a profile finds it the slowest stage."""
        return None

    # Reading

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        """The elements at one or more valid positions, each in its own epoch."""
        raise NotImplementedError

    def likeness(self) -> Any:
        """Equal for pipelines that `together` can read in one pass, or else None. It is asked once they are open."""
        return None

    def together(self, run: Run, nodes: Sequence[Any]) -> GatherEach:
        """Reads these stages, which have its `likeness`, for this run and its children."""
        raise NotImplementedError

    def expect(self, run: Run, epochs: Epochs, positions: Positions, share: float) -> None:
        """A hint that these positions will soon be gathered, of which this share must be at hand together."""

    def warn_of_scatter(self) -> None:
        """Warns if it is a source that is costly to read in random order, as is about to happen."""

    def cursor(self, run: Run, epoch: int, saved: Any) -> Cursor:
        """A cursor at the start, or where `saved`, from `Cursor._save` or `seek`, says."""
        raise NotImplementedError

    def seek(self, position: int) -> Any:
        """For a sequential node: the `saved` that puts its cursor at this position."""
        return NO_SEEK

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        """A cursor at a mark."""
        if self.indexed:
            saved = NO_SEEK if not self.sequential else self.seek(mark.count) if mark.count else None
            cursor = GatherCursor(self, run, epoch) if saved is NO_SEEK else self.cursor(run, epoch, saved)
            cursor.position, cursor.by_position = mark.count, True
            return cursor
        if mark.saved is None and self in run.once_indexed and (saved := self.seek(mark.count)) is not NO_SEEK:
            mark = Mark(mark.count, 0, saved)
        try:
            cursor = self.cursor(run, epoch, mark.saved)
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            if mark.saved is None or isinstance(error, StateError):
                raise
            raise StateError(f"The state is damaged: its place does not fit {self.name} ({error}).") from error
        cursor.position = mark.position
        return Replay(cursor, mark, run.check) if mark.skip else cursor

    def check_unnamed_epoch(self, epoch: int) -> None:
        """Raises if the pipeline must not run this epoch unless `at_epoch` or a state names it."""

    def settings(self) -> list[tuple[dataclasses.Field[Any], Any]]:
        """Its fields, with their values."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return [(field, getattr(self, field.name)) for field in fields]

    def __getstate__(self) -> dict[str, Any]:
        # Whatever is computed lazily (open files, locks, workers) stays behind.
        return {field.name: value for field, value in self.settings()}


def walk(node: Node, *, through_holds: bool = True, as_built: bool = False) -> Iterator[Node]:
    """Every stage, each before its inputs; one that is used twice comes twice."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        if through_holds or not node.holds_epoch:
            stack.extend(reversed(node.inputs_as_built if as_built else node.inputs))


def stages(node: Node, *, through_holds: bool = True) -> Iterator[Node]:
    """As `walk`, but each comes once."""
    stack, seen = [node], {node}
    while stack:
        yield (node := stack.pop())
        fresh = [part for part in dict.fromkeys(node.inputs) if part not in seen]
        if through_holds or not node.holds_epoch:
            seen.update(fresh)
            stack += fresh


def drawing_stages(node: Node, *, through_holds: bool = True) -> Iterator[tuple[Node, Cell]]:
    """Each stage that makes draws of its own, with its cell."""
    for part in stages(node, through_holds=through_holds):
        if (cell := part.own_cell) and (cell.given or cell.drawn) and not cell.for_inner:
            yield part, cell


def counting_cells(node: Node) -> list[Cell]:
    """The cells of the operators that make this pipeline depend on its epoch."""
    return [cell for part in walk(node, through_holds=False) if (cell := part.own_cell) and cell.counts]


def distinct(epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions, Positions]:
    """The distinct places among these, and which of them each one is."""
    order = np.lexsort((positions, epochs))
    epochs, positions = epochs[order], positions[order]
    first = np.append(True, (epochs[1:] != epochs[:-1]) | (positions[1:] != positions[:-1]))
    which = np.empty(len(order), np.int64)
    which[order] = np.cumsum(first) - 1
    return epochs[first], positions[first], which


def checked(node: Node, *facts: str) -> Node:
    """The node, once what its "length" or "spec" would raise later has been raised now, if that reads no data."""
    for fact in facts:
        if getattr(node, f"free_{fact}"):
            getattr(node, fact)
    return node


def require_indexed(node: Node, what: str) -> None:
    """Raises ValueError, naming the stage that made the stream, unless the node is indexed."""
    if not node.indexed:
        raise ValueError(why_stream(node, what))


def require_within(node: Node, position: int) -> None:
    """Raises IndexError if the stage is about to ask an endless input for a position that int64 cannot hold."""
    if position >= MAX_LENGTH:
        raise IndexError(f"{node.name} would read position {position} of its input, past the limit of 2**63 - 1.")


def why_stream(node: Node, what: str) -> str:
    """The message for something that needs positions of a stream. It names the first stage that has none."""
    while streams := [part for part in node.inputs if not part.indexed]:
        node = streams[0]
    return (
        f"{what} needs positions, but {node.name} makes this dataset a stream. If it is finite, cache() gives it "
        "positions."
    )


class Run:
    """One evaluation of a pipeline: its snapshot of the seeds, and its flag to stop."""

    # True if every stage must be read by itself, and not `together` with others.
    stage_by_stage = False

    def __init__(self, node: Node) -> None:
        thread_count()
        self.root = node
        self.seeds = {cell: cell.seed for part in walk(node) if (cell := part.own_cell)}
        # The outer `at_epoch` stages, whose epoch the iterator has taken over.
        self.released: frozenset[Node] = frozenset()
        # If stages have gained inputs in this epoch: how many each began with, the salts that later stages keep, and
        # the streams that were indexed then, and so can still `seek`.
        self.grown: dict[Node, int] = {}
        self.salts: dict[Node, int] = {}
        self.once_indexed: frozenset[Node] = frozenset()
        # What operators remember between gathers. Nothing here may change the output.
        self.memory: dict[Any, Any] = {}
        # Set from a batch with lanes back to its shuffle, and in what that announces.
        self.lanes: Lanes | None = None
        # Set before a batch that keeps only some of a stream's rows. Cursors then make no element until it is forced.
        self.postpones = False
        self.stopped = False
        self._children: WeakList[Run] = WeakList()

    def key(self, node: Node) -> int:
        """The key of a node's draws: its seed, salted by the operators up to it."""
        return _native.fold(self.seeds[node.__dict__["cell"]], self.salts.get(node, node.salt))

    def gather(self, node: Node, epochs: Epochs, positions: Positions) -> Chunk:
        return node.gather(self, epochs, positions)

    def open(self, node: Node, epoch: int, mark: Mark = START) -> Cursor:
        """A cursor over the node. If the run `postpones`, so does the cursor, as far as the node allows."""
        try:
            if not self.postpones or (node.postponable and not node.indexed):
                return node.open(self, epoch, mark)
            run = self.child(postpones=False)
            return _Postponing(node, run, epoch, mark) if node.indexed else node.open(run, epoch, mark)
        except Exception as error:
            of_whole_dataset(error)
            raise

    def check(self) -> None:
        """Raises `Stopped` after `stop`. Call it in any loop that can be long."""
        if self.stopped:
            raise Stopped

    def child(self, **changes: Any) -> Run:
        """A run that stops with this one, and can be stopped alone. These attributes differ."""
        child = object.__new__(type(self))
        # It keeps this one alive, through which a stop reaches it.
        child.__dict__.update(self.__dict__, _children=WeakList(), _parent=self, **changes)
        self._children.add(child)
        child.stopped = self.stopped
        return child

    def stop(self) -> None:
        self.stopped = True
        for child in self._children:
            child.stop()


class GatherCursor(Cursor):
    """Reads any indexed node by its positions."""

    def __init__(self, node: Node, run: Run, epoch: int) -> None:
        self._node, self._run, self._epoch = node, run, epoch

    def _read(self, count: int) -> Chunk | None:
        try:
            count = min(count, self._node.limit - self.position)
            return self._gather(*_native.span(self._epoch, self.position, count)) if count > 0 else None
        except Exception as error:
            # Planning fails for the whole dataset (an index cannot be built, say), not for one element.
            of_whole_dataset(error)
            raise

    def _gather(self, epochs: Epochs, positions: Positions) -> Chunk:
        return self._run.gather(self._node, epochs, positions)


class _Postponing(GatherCursor):
    """Gathers only the rows that are forced."""

    def __init__(self, node: Node, run: Run, epoch: int, mark: Mark) -> None:
        super().__init__(node, run, epoch)
        self.position = mark.count

    def _gather(self, epochs: Epochs, positions: Positions) -> Chunk:
        node, run = self._node, self._run
        return Postponed(lambda _, *places: run.gather(node, *places), Array(positions), epochs, positions)


def first_pieces(node: Node, count: int) -> list[Chunk]:
    """The first sound elements of epoch 0, as ready chunks. It raises only if it finds none. No count moves."""
    run, found, errors = Run(node), list[Chunk](), list[Exception]()
    cursor = run.open(node, 0)
    try:
        while (left := count - sum(map(len, found))) and len(errors) < _MOST_PROBED:
            try:
                chunk = cursor.read(left)
            except Exception as error:
                chunk = Failure(error)
            if chunk is None:
                break
            for piece in pieces(chunk):
                if not isinstance(piece, Failure):
                    found.append(piece)
                elif fault_of(piece.error) is not Fault.ELEMENT or interrupted_frame(piece.error):
                    raise piece.error
                else:
                    errors.append(piece.error)
    finally:
        run.stop()
        cursor.close()
    if errors and not found:
        raise errors[0]
    return found


def head(node: Node, count: int = 8) -> list[Any]:
    """The first sound elements of epoch 0, as `first_pieces` finds them."""
    return [row for piece in first_pieces(node, count) for row in piece.rows()]
