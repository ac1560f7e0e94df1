"""The program that a worker process runs."""

from __future__ import annotations

import fcntl
import importlib.machinery
import importlib.util
import io
import os
import pickle
import signal
import socket
import sys
import threading
import time
from typing import Any

from plait._core.errors import Stopped, WorkerError
from plait._core.node import Node, Run
from plait._runtime import channel, pickling, remote


class _ParentsModules:
    """As a last resort, finds a module where the parent has it, as after `spec_from_file_location` or under pytest."""

    def __init__(self, places: dict[str, tuple[str | None, list[str] | None]]) -> None:
        self.places = places

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.places:
            return None
        file, folders = self.places[name]
        if file is None:
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)


class _Server:
    def __init__(self, parts: list[memoryview]) -> None:
        self.parts = parts
        self.node: Node | None = None
        self.settings: remote.Settings | None = None
        self.run: Run | None = None
        # Tasks are numbered from 1 on both sides, since word to drop one may come before it starts or after it ends.
        self.number = self.dropped = 0
        self.lock = threading.Lock()

    def listen(self, control: int) -> None:
        while number := os.read(control, 8):
            with self.lock:
                self.dropped = int.from_bytes(number, "little")
                if self.run is not None and self.dropped == self.number:
                    self.run.stop()
        os._exit(0)

    def answer(self, message: list[Any]) -> list[memoryview]:
        with self.lock:
            self.number += 1
        try:
            node, task, run, arguments = self._prepare(message)
            began = time.perf_counter()
            result = task(node, run, *arguments)
            seconds = time.perf_counter() - began
        except Stopped:
            result, seconds = None, 0.0
        except WorkerError as error:
            result, seconds = pickling.Raised(error), 0.0
        try:
            return pickling.dumps((result, seconds), reply=True)
        except Exception as error:
            problem = WorkerError(f"A result cannot be sent from its worker: {error}. Return arrays and plain values.")
            return pickling.dumps((problem, 0.0), reply=True)

    def _prepare(self, message: list[Any]) -> tuple[Node, Any, Run, tuple[Any, ...]]:
        try:
            node = self.node = self.node or remote.adopt(self.parts)
            task, settings, arguments = pickling.loads(message)
        except Exception as error:
            raise WorkerError(f"A worker could not load its work: {type(error).__name__}: {error}") from error
        with self.lock:
            if self.dropped == self.number:
                raise Stopped
            if self.run is None or self.run.stopped or settings != self.settings:
                self.run, self.settings = settings.run_of(node) if settings else Run(node), settings
            return node, task, self.run, arguments


def _die_with_parent(lifeline: int) -> None:
    """Has Linux kill this process when the pipe closes, even if the user's function never gives up the GIL.

    PR_SET_PDEATHSIG would not do: it fires when the *thread* that started the worker ends.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(descriptors: str) -> None:
    """Answers the parent's tasks until it has gone."""
    job, connection, memory, control, lifeline = numbers = list(map(int, descriptors.split(",")))
    for number in numbers:
        os.set_inheritable(number, False)
    _die_with_parent(lifeline)
    header, *parts = channel.view(job)
    sys.argv, places = pickle.loads(header)
    sys.meta_path.append(_ParentsModules(places))
    server, parent = _Server(parts), channel.Channel(socket.socket(fileno=connection), io.FileIO(memory, "r+"))
    parent.connection.setblocking(True)
    threading.Thread(target=server.listen, args=(control,), daemon=True).start()
    try:
        while True:
            reply = server.answer(parent.receive())
            # A worker ends by being killed, which would lose what the function has printed.
            sys.stdout.flush()
            parent.send(reply)
            del reply
    except (EOFError, ConnectionError):
        os._exit(0)
