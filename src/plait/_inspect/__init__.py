"""Looking at a pipeline: `explain`, `profile` and `show`."""

from typing import TYPE_CHECKING

from plait._core.lazy import lazy_submodules

if TYPE_CHECKING:
    from plait._inspect import explain as explain
else:
    __getattr__ = lazy_submodules(__name__)
