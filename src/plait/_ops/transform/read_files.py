"""`read_files`: paths and URLs to their files' bytes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from plait._core import structure
from plait._core.bases import Elementwise
from plait._core.chunk import Chunk, Failure, Positions, columns_of, pieces, tree_of
from plait._core.episodes import Episodes
from plait._core.errors import warn
from plait._core.fused.columns import BYTES
from plait._core.node import Epochs, Node, Run, checked, walk
from plait._core.specs import TensorSpec, array_dtype
from plait._core.structure import Path
from plait._core.traits import Fusion, Values, Work
from plait._ops.transform.calls import convert_each
from plait._ops.transform.strings import convert_strings, find_leaves, listed_spec, stepwise, strings_in
from plait._storage.named_files import file_column, versions_of
from plait._storage.paths import absolute, as_path
from plait._storage.remote import as_options
from plait._storage.urls import is_url


def _can_list(node: Node) -> bool:
    """Whether a pass over it ends, and neither calls the user's code nor decodes."""

    def plain(part: Node) -> bool:
        made_by_user = part.values is Values.UNKNOWN or any(map(part.looks_at, range(len(part.inputs))))
        return part.cheap or not (made_by_user or part.work is Work.DECODES)

    return all(map(plain, walk(node))) and (node.length >= 0 if node.indexed else node.endless is False)


class ReadFiles(Elementwise):
    """Forces its input to get the names, and gives references to the files, which it does not read."""

    name, work, values = "read_files", Work.WAITS, Values.COMPUTED
    fusion = Fusion.STARTS

    keys: tuple[Any, ...] | None
    root: str
    options: Mapping[str, Any] = dataclasses.field(compare=False)

    def _spec(self) -> Any:
        named = find_leaves(self.input.spec, self.keys, self.name)

        def replace(path: Path, spec: TensorSpec) -> TensorSpec:
            if path in named and not array_dtype(spec.dtype).hasobject:
                raise TypeError(f"read_files needs {structure.path_name(path)} to be a path or URL, but it is {spec}.")
            return listed_spec(spec, BYTES) if path in named else spec

        return structure.map_paths(replace, self.input.spec)

    def _refer(self, piece: Chunk, run: Run) -> Chunk:
        tree = tree_of(piece)
        named = find_leaves(tree, self.keys, self.name)

        def replace(path: Path, leaf: Chunk) -> Chunk:
            if path not in named:
                return leaf
            return convert_strings(
                leaf, lambda names, *_: file_column(names, self.root, self.options, run.check), BYTES
            )

        return columns_of(structure.map_paths(replace, tree), len(piece))

    def transform(self, run: Run, chunk: Chunk, epochs: Epochs, positions: Positions) -> Chunk:
        return convert_each(chunk, lambda piece, _: self._refer(piece, run), self.name, positions)

    def episodes(self, stepped: Sequence[Path], parser: Any) -> Episodes | None:
        return None if parser else stepwise(self, stepped)

    def _names(self, node: Node) -> Iterator[Any]:
        with contextlib.closing(Run(node).open(node, 0)) as cursor:
            while (chunk := cursor.read(4096)) is not None:
                for tree in (tree_of(piece) for piece in pieces(chunk) if not isinstance(piece, Failure)):
                    found = dict(structure.leaves(tree))
                    for path in find_leaves(tree, self.keys, self.name):
                        names = (name for row in found[path].rows() for name in strings_in(row))
                        yield from (name for name in names if isinstance(name, str | bytes | os.PathLike))

    def data_version(self) -> Any:
        node = self.input
        # What only chooses among names, such as a filter or an endless repeat, is not run: all of them count.
        while not _can_list(node) and node.values >= Values.SOME and len(node.inputs) == 1:
            node = node.inputs[0]
        if _can_list(node):
            return versions_of(self._names(node), self.root, self.options)
        warn(
            "A file cache will not notice changes to the files of read_files, since finding their names would take a "
            "pass through your functions or decoders. Delete the cache when they change, or give the names as a list."
        )
        return None


def read_files(node: Node, keys: Any, root: Any, storage_options: Any) -> Node:
    if keys is not None and not (keys := structure.as_keys(keys)):
        raise ValueError("keys is empty, so read_files would read nothing.")
    root = "" if root is None else as_path(root)
    root = root if not root or is_url(root) else absolute(root)
    return checked(ReadFiles(node, keys, root, as_options(storage_options)), "spec")
