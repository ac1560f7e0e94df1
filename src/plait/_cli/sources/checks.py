"""Reading all of a file through its dataset, for ``plait verify``."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import plait
from plait._cli.sources.columns import batch_size
from plait._cli.sources.data import Data, argument_in
from plait._cli.sources.formats import TFDS
from plait._cli.sources.values import medium_of
from plait._core import faults
from plait._core.errors import DataLossError, ParseError
from plait._core.system.progress import progress
from plait._core.system.threads import thread_count
from plait._runtime.threads import Check, each
from plait._storage.data_file import DataFile
from plait._storage.urls import shown

_CACHE = "PLAIT_CACHE_DIR"
_LOT = 1024


class Verdict(NamedTuple):
    name: str
    sound: int = 0
    damage: str | None = None


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """An index or a copy that was made earlier would hide what has happened to the file since."""
    before = os.environ.get(_CACHE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ[_CACHE] = folder
        try:
            yield
        finally:
            os.environ.pop(_CACHE)
            os.environ.update({} if before is None else {_CACHE: before})


def check_file(data: Data, file: DataFile) -> Verdict:
    """Stops at the first damage."""
    one = Data(data.format, [file.remote.address.url if file.remote else file.name])
    with _empty_cache(), one.explaining():
        try:
            dataset = one.filled(0)
            count = len(dataset)
            size = 1 if data.format.gaps else batch_size(list(one.elements(0, 1)))
            with progress(f"Verifying {file.name}", count, f"{data.format.noun}s") as advance:
                for _ in dataset if data.format.gaps else dataset.batch(size):
                    advance(size)
        except (DataLossError, ParseError) as error:
            # A row with too many cells may follow a title, but may as well be damaged.
            if argument_in(error) not in (None, "skip_rows"):
                raise
            return Verdict(file.name, 0, str(error).removeprefix(file.name).lstrip(",: "))
    return Verdict(file.name, count)


def check_media(data: Data) -> Iterator[Verdict]:
    """Decodes each picture and sound, and opens each video."""
    dataset = data.dataset
    decoders: dict[str, Any] = {"image": plait.image.decode, "audio": plait.audio.load, "video": plait.video.info}
    root = shown(data.names[0]).rstrip("/")

    def check(position: int, _: Check) -> Verdict:
        try:
            element = dataset[position]
        except OSError as error:
            faults.pass_on_interrupt(error)
            if faults.fault_of(error) is not faults.Fault.ELEMENT:
                raise
            return Verdict(str(error.filename or root), 0, error.strerror or str(error))
        name = f"{root}/{element['path']}"
        try:
            decoders.get(medium_of(element["data"], name), len)(element["data"])
        except ValueError as error:
            return Verdict(name, 0, str(error))
        return Verdict(name, 1)

    with progress("Verifying", len(dataset), "files") as advance:
        for start in range(0, len(dataset), _LOT):
            yield from each(check, range(start, min(start + _LOT, len(dataset))), thread_count())
            advance(_LOT)


def open_splits(folder: str) -> None:
    """Builds what reading a TFDS folder by position needs, which checks the shards against their stated lengths."""
    from plait._formats.tfds.info import splits_in

    for split in splits_in(folder, None):
        touch(Data(TFDS, [folder], (split,)).open(decode=False))


def touch(dataset: plait.Dataset[Any]) -> int:
    """The length, once all that a shuffle needs is built."""
    if count := len(dataset):
        # A null that has no value is found only after the building.
        try:
            list(dataset.select([count - 1, 0]))
        except ParseError as error:
            if argument_in(error) != "fill":
                raise
    return count
