"""Dividing a dataset among processes."""

from plait._core.lazy import import_on_use

import_on_use(__name__)
