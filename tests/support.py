"""Helpers that many tests share."""

import io
import tarfile

import numpy as np

from plait import Dataset, Ragged
from plait.io import TFRecordWriter, serialize_example


def write_records(path, records, compression=None):
    """Writes bytes as they are and dicts as Examples, and returns the path."""
    with TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(serialize_example(record) if isinstance(record, dict) else record)
    return path


def write_tar(path, members, dialect=tarfile.GNU_FORMAT):
    """Writes pairs of a name and bytes, and returns the path."""
    with tarfile.open(path, "w", format=dialect) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def plain(element):
    """An element as nested Python values, which compare with ==."""
    if isinstance(element, dict):
        return {key: plain(value) for key, value in element.items()}
    if isinstance(element, tuple):
        return tuple(map(plain, element))
    if isinstance(element, Ragged | Dataset | list):
        return [plain(row) for row in element]
    return element.tolist() if isinstance(element, np.ndarray | np.generic) else element


def values(iterable):
    """One epoch as plain values."""
    return [plain(element) for element in iterable]


def outcomes(ds):
    """Each element as plain values, or its error."""
    found, elements = [], iter(ds)
    while True:
        try:
            found.append(plain(next(elements)))
        except StopIteration:
            return found
        except Exception as error:
            found.append(error)


def stream(rows):
    """The same rows as a stream."""
    return Dataset.from_generator(lambda: iter(rows))


def messages(caught):
    """Those of the user warnings. The collector may add another test's ResourceWarning at any time."""
    return [str(one.message) for one in caught if issubclass(one.category, UserWarning)]
