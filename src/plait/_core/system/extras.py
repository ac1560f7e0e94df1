"""Importing optional libraries."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, purpose: str, packages: str, extra: str | None = None) -> Any:
    """The module, or an ImportError that gives the command to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        also = f' (plait\'s "{extra}" extra: pip install ".[{extra}]" in a clone)' if extra else ""
        raise ImportError(f"{purpose} needs {module}. Install it with: pip install {packages}{also}") from None
