"""Telling the user's own code, which a fingerprint looks into, from installed code, which counts by its name."""

from __future__ import annotations

import dis
import functools
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from plait._core.errors import PACKAGE_FOLDER
from plait._core.faults import suppress


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(os.path.join(folder, "") for folder in (*folders, PACKAGE_FOLDER))


def is_users_module(module: Any) -> bool:
    """Whether the module of this name is the user's own, as a script or a notebook is, and not an installed one."""
    if module == "__main__" or module not in sys.modules:
        return True
    found = vars(sys.modules[module])
    # A package with no __init__.py has only its folders.
    return any(map(_is_users_file, [found["__file__"]] if found.get("__file__") else found.get("__path__", ())))


def _is_users_file(file: Any) -> bool:
    return not str(file).startswith(_library_folders()) and "site-packages" not in str(file)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code itself, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def imported_by(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The user's own modules that a function imports when it is called. They are imported now."""
    for code in codes_in(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            # An import that fails is the function's to report, or to catch.
            with suppress(Exception):
                if step.opname == "IMPORT_NAME" and (level.argval or _is_users_package(step.argval.partition(".")[0])):
                    yield __import__(step.argval, function.__globals__, None, members.argval or (), level.argval)


def _is_users_package(name: str) -> bool:
    """Tells without importing it."""
    found = importlib.util.find_spec(name)
    places = [found.origin] if found and found.has_location else found and found.submodule_search_locations
    return any(map(_is_users_file, places or ()))
