"""Whole files, at local paths and URLs alike."""

from __future__ import annotations

import os
import tempfile

from plait._core import faults
from plait._storage.atomic import PARTIAL, AtomicFile, Unfinished
from plait._storage.paths import as_path
from plait._storage.remote import Address, Download, Options, as_options, needed
from plait._storage.urls import is_http, is_url


class Upload(Unfinished):
    """As `AtomicFile`, for a URL. It is gathered in a temporary file, so that a failed upload can be tried again."""

    def __init__(self, address: Address) -> None:
        if is_http(address.url):
            reason = f"Cannot write {address.name}: HTTP URLs are only read. Use the store's own scheme."
            raise faults.outside(ValueError(reason))
        # A missing library or a wrong option is better found before the data is written.
        address.call(lambda store, path: None)
        self._address, self.path, self._process = address, address.name, os.getpid()
        descriptor, self._temporary = tempfile.mkstemp(PARTIAL, "plait-")
        self.file = open(descriptor, "wb", buffering=1 << 18)  # noqa: SIM115

    def commit(self, durable: bool = True) -> None:
        """Uploads the file. An upload is always `durable`."""
        try:
            self.file.close()
            with needed():
                self._address.call(lambda store, path: store.put(self._temporary, path))
        finally:
            self.discard()


def _address(url: str, options: Options) -> Address:
    return Address(url, as_options(options))


def create(name: str, storage_options: Options = None) -> AtomicFile | Upload:
    """A new file, which appears only when it is committed."""
    return Upload(_address(name, storage_options)) if is_url(name) else AtomicFile(as_path(name))


def read_bytes(name: str, storage_options: Options = None) -> bytes:
    if not is_url(name):
        with open(as_path(name), "rb") as file:
            return file.read()
    address = _address(name, storage_options)
    with Download(address, address.stat_file()) as download:
        return download.read()


def remove(name: str, storage_options: Options = None) -> None:
    """Removes one file, if it is there."""
    with faults.suppress(FileNotFoundError):
        if is_url(name):
            _address(name, storage_options).call(lambda store, path: store.fs.rm_file(path))
        else:
            os.unlink(as_path(name))


def makedirs(name: str, storage_options: Options = None) -> None:
    """Makes a folder and its parents. Object stores have no folders, and a bucket is never made."""
    if is_url(name):
        _address(name, storage_options).call(lambda store, path: store.fs.async_impl or store.fs.makedirs(path, True))
    else:
        os.makedirs(as_path(name), exist_ok=True)
