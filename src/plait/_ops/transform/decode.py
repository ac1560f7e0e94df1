"""`decode`: leaves of bytes to arrays, wherever the bytes are from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import _native
from plait._core import structure
from plait._core.chunk import Chunk, Finish, Items, Origin, Positions, columns_of, require_keys, tree_of
from plait._core.collate import Batched, Style
from plait._core.episodes import Episodes
from plait._core.errors import ParseError, place_name
from plait._core.faults import Fault, by_user, fault_of, pass_on_interrupt
from plait._core.fused.columns import BYTES, Applied, Column, Later, describe, leaves
from plait._core.fused.program import Program
from plait._core.fused.windows import Windows
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked
from plait._core.ownership import copy_element
from plait._core.specs import TensorSpec, array_dtype
from plait._core.structure import Path
from plait._core.system.locks import new_lock
from plait._core.traits import Values, Work
from plait._formats.example.bare import bare_parser
from plait._formats.example.parsed import Parsed
from plait._formats.example.parser import Parser, snapshot
from plait._media.decoder import Decoder
from plait._ops.transform.parse import DECODING_ADVICE, Decoding
from plait._ops.transform.result_spec import result_spec
from plait._ops.transform.strings import Unlisted, convert_strings, find_leaves, listed_spec, stepwise

_ANYTHING = TensorSpec(None, object)


class _Entry(NamedTuple):
    """How one leaf is decoded: by a parser, or else by the user's function."""

    name: str  # in errors; empty for bare bytes
    parser: Parser | None
    function: Callable[[bytes], Any] | None

    @property
    def spec(self) -> TensorSpec:
        return _ANYTHING if self.parser is None else self.parser.every[0].spec


class _Plan(NamedTuple):
    keys: tuple[Any, ...] | None
    entries: tuple[_Entry, ...]
    # Users' functions run on one thread at a time. None if there are none.
    lock: Any


class Decoded(Applied):
    """Its draws are the elements' positions."""

    settings: _Plan

    @property
    def light(self) -> bool:
        return all(entry.parser and entry.parser.light for entry in self.settings.entries) and super().light

    def request(self, program: Program) -> Finish:
        return columns_of(self._decode(program), len(self)).request(program)

    def leaves(self, program: Program) -> Any:
        # What a function returns may have a structure, which a later stage can look into.
        return structure.map_leaves(lambda leaf: tree_of(leaf) if leaf.ready else leaf, self._decode(program))

    def _decode(self, program: Program) -> Any:
        require_keys(self.sources[0], self.settings.keys or ())
        tree = leaves(program, self.sources[0])
        entries = dict(zip(find_leaves(tree, self.settings.keys, "decode"), self.settings.entries, strict=True))
        called = [leaf for path, leaf in structure.leaves(tree) if path in entries and entries[path].function]
        if any(isinstance(leaf, Column) and not leaf.standalone for leaf in called):
            # A function needs its bytes now, before the program can run.
            tree = tree_of(self.sources[0].force())

        def decode(path: Path, leaf: Chunk) -> Any:
            if (entry := entries.get(path)) is None:
                return leaf
            spec, exact = describe(leaf)
            if entry.parser and isinstance(leaf, Column) and (found := leaf.unbatched()):
                size, plan = found[1][1], _Plan(None, (entry,), None)
                items = Decoded(plan, self.draws.repeat(size), found[0])
                return Windows(items, size, listed_spec(spec, entry.spec), entry.name)
            trace = leaf.trace() or self.trace()
            if entry.parser and exact and spec == BYTES:
                leaf = Items(leaf.rows(), True, source=trace) if leaf.ready else leaf
                return Parsed(entry.parser, self.draws, leaf).leaves(program)[entry.name]
            convert = functools.partial(
                convert_strings,
                convert=functools.partial(self._each, entry, path, trace),
                inner=entry.spec,
                name=entry.name,
            )
            if entry.function or leaf.ready:
                return convert(leaf.force())
            return Later(program, lambda ready: convert(ready).force(), [leaf], listed_spec(spec, entry.spec))

        return structure.map_paths(decode, tree)

    def _each(
        self, entry: _Entry, path: Path, trace: Chunk | None, strings: list[Any], rows: Positions, within: Positions
    ) -> Chunk:
        """Decodes strings that are in memory, each from one of these rows."""
        trace, positions = trace and Unlisted(trace, rows, within), self.draws[rows]

        def origin(at: int) -> Origin:
            return (trace and trace.origin(at)) or Origin(None, int(positions[at]))

        for at, string in enumerate(strings if set(map(type, strings)) != {bytes} else ()):
            if not isinstance(string, bytes | bytearray | memoryview):
                raise TypeError(
                    f"{place_name(*origin(at))}: {_needs_bytes(path, structure.describe(string), type(string))}"
                )
        strings = list(map(bytes, strings))
        if entry.parser:
            decoded: Chunk = tree_of(Parsed(entry.parser, positions, Items(strings, True, source=trace)).force())[
                entry.name
            ]
            return decoded
        results: list[Any] = []
        try:
            with self.settings.lock:
                for string in strings:
                    results += _native.own([entry.function(string)], True, (), copy_element)  # type: ignore[misc]
        except Exception as error:
            pass_on_interrupt(error, even_in_users=True)
            if fault_of(by_user(error)) is not Fault.ELEMENT:
                raise
            reason = f"{'' if entry.name else 'the data '}cannot be decoded: {type(error).__name__}: {error}"
            raise ParseError(reason, *origin(len(results)), entry.name or None) from error
        return Items(results, owned=True, source=trace)


def _needs_bytes(path: Path, found: Any, kind: Any) -> str:
    advice = " If it names a file, call read_files first." * (kind is str)
    return f"decode needs {structure.path_name(path)} to be bytes, but it is {found}.{advice}"


class Decode(Decoding):
    name = "decode"

    features: Any  # a dict of decoders, or one

    @lazy
    def plan(self) -> _Plan:
        keys = tuple(self.features) if isinstance(self.features, dict) else None
        names = [""] if keys is None else ["/".join(map(str, key if type(key) is tuple else [key])) for key in keys]
        entries = []
        for name, decoder in zip(names, self.features.values() if keys else [self.features], strict=True):
            parser = bare_parser(name, decoder)
            entries.append(_Entry(name, parser, None if parser else decoder))
        return _Plan(keys, tuple(entries), new_lock() if any(entry.function for entry in entries) else None)

    @lazy
    def work(self) -> Work:
        return Work.PYTHON if self.plan.lock else Work.DECODES

    @lazy
    def values(self) -> Values:
        return Values.UNKNOWN if self.plan.lock else Values.COMPUTED

    @lazy
    def decoders(self) -> list[Decoder]:
        return [decoder for entry in self.plan.entries if entry.parser for decoder in entry.parser.decoders]

    def check(self) -> dict[Path, _Entry]:
        """Each leaf's entry. Raises if the input's spec does not fit the keys."""
        specs = dict(structure.leaves(self.input.spec))
        paths = find_leaves(self.input.spec, self.plan.keys, self.name)
        for path in paths:
            if specs[path].dtype is str or not array_dtype(specs[path].dtype).hasobject:
                raise TypeError(_needs_bytes(path, specs[path], specs[path].dtype))
        return dict(zip(paths, self.plan.entries, strict=True))

    def _spec(self) -> Any:
        entries = self.check()

        def decoded(path: Path, spec: TensorSpec, seen: Any = None) -> Any:
            entry = entries.get(path)
            return spec if entry is None else seen if entry.function else listed_spec(spec, entry.spec)

        return structure.map_paths(
            decoded, self.input.spec, *([result_spec(self, self.name)] if self.plan.lock else [])
        )

    def advice(self, root: Node, account: Any) -> str:
        if self.plan.lock:
            return "Its functions run on one thread. Move them into a map with num_parallel_calls."
        return DECODING_ADVICE

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        return None if parser else stepwise(self, stepped)

    def likeness(self) -> Any:
        return self.like_input(self.plan)

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        if (found := chunk.unbatched()) is None:
            return Decoded(self.plan, positions, chunk)
        # Decoding first writes straight into the batch.
        rows, bounds = found
        return Batched(Decoded(self.plan, positions.repeat(np.diff(bounds)), rows), bounds, Style())


def decode(node: Node, features: Any) -> Node:
    if isinstance(features, Mapping) and not features:
        raise ValueError("features is empty, so decode would decode nothing.")
    decoding = Decode(node, snapshot(features))
    decoding.plan  # noqa: B018 - raises for what is no decoder
    if node.free_spec:
        decoding.check()
    return checked(decoding, "spec")
