"""One file of data, on a disk or behind a URL."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from plait._core import faults
from plait._core.errors import DataLossError, printable, warn
from plait._runtime.threads import Check, carry_on
from plait._storage import urls
from plait._storage.paths import Remote, absolute, locate
from plait._storage.remote import Download, needed

CUT = "the file ends inside the record"
# Stands for the version of an object whose store gives none, so that no other process trusts what is cached of it.
_THIS_PROCESS = os.urandom(8).hex()


@dataclass(frozen=True)
class DataFile:
    """A file that a source reads.

    Args:
        name: As the user gave it, less any credentials, for messages.
        path: Absolute, so that changing directory does not lose the file. For a URL, the same as `name`.
        compression: None to detect it.
        remote: For a URL, how to reach the object, and the one version of it that is read.
    """

    name: str
    path: str
    compression: str | None
    remote: Remote | None = None

    def open(self, check: Check = carry_on) -> BinaryIO:
        """The file, unbuffered. A remote one has no descriptor, and calls `check` while it waits."""
        if self.remote:
            return cast(BinaryIO, Download(*self.remote, check))
        with needed():
            if stat.S_ISREG(os.stat(self.path).st_mode):
                return open(self.path, "rb", buffering=0)
        reason = f"{self.name} is not a regular file. Pipes and devices cannot be read twice, so save it first."
        raise faults.outside(ValueError(reason))

    @property
    def size(self) -> int:
        with needed():
            return self.remote.info.size if self.remote else os.path.getsize(self.path)

    @property
    def identity(self) -> str:
        """What names the file in the cache."""
        return urls.identity(self.remote.address.url) if self.remote else os.path.realpath(self.path)

    def version(self, file: BinaryIO | None = None) -> tuple[int | str, ...]:
        """What changes when the file does: of the open file, if one is given."""
        if self.remote:
            return self.remote.info.size, self.remote.info.tag or _THIS_PROCESS
        with needed():
            found = os.stat(self.path if file is None else file.fileno())
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def is_damage(error: BaseException) -> bool:
    """Whether it is a fault in a file's own bytes, which reading it again would not mend."""
    return isinstance(error, DataLossError) and faults.fault_of(error) is faults.Fault.ELEMENT


def warn_of_damage(counts: Mapping[str, int], noun: str) -> None:
    """Of what ``on_error="skip"`` has left out of each file."""
    damaged = {name: count for name, count in counts.items() if count}
    if total := sum(damaged.values()):
        names = ", ".join(f"{count} in {printable(name)}" for name, count in list(damaged.items())[:5])
        warn(
            f"Skipped {total} damaged {noun}{'s' * (total > 1)} or runs of {noun}s: "
            f"{names}{', ...' * (len(damaged) > 5)}."
        )


def gone(name: str, only_copy: bool = False) -> Exception:
    """The error for a file that had to be opened again, and could not be. Native code asks for it too."""
    if only_copy:
        reason = f"The plain copy of {printable(name)} in the cache folder was removed while it was being read"
        return faults.outside(OSError(errno.ESTALE, f"{reason}. It is made again at the next read."))
    return faults.outside(DataLossError("the file was replaced or removed while it was being read", name))


def find_files(
    names: Any,
    compression: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    endings: tuple[str, ...] = (),
) -> tuple[DataFile, ...]:
    """The files for paths, URLs, patterns, folders and shard specs. `endings` is as for `locate`."""
    return tuple(
        DataFile(found, absolute(found), compression)
        if isinstance(found, str)
        else DataFile(found.address.name, found.address.name, compression, found)
        for found in locate(names, storage_options, endings)
    )


def rewound(file: BinaryIO) -> contextlib.AbstractContextManager[BinaryIO]:
    """The open file from its start, for a ``with`` that leaves it open."""
    file.seek(0)
    return contextlib.nullcontext(file)
