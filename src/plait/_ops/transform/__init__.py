"""Operators that change each element."""

from plait._core.lazy import import_on_use

import_on_use(__name__)
