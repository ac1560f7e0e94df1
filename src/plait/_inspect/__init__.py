"""Looking at a pipeline: `explain`, `profile` and `show`."""

from typing import TYPE_CHECKING

from plait._core.lazy import import_on_use

if TYPE_CHECKING:
    from plait._inspect import explain as explain

import_on_use(__name__)
