"""The operators, one family to a file, each imported when it is first used. None of them imports `Dataset`."""

from typing import TYPE_CHECKING

from plait._core.lazy import lazy_submodules

if TYPE_CHECKING:
    from plait._ops import access as access
    from plait._ops import batch as batch
    from plait._ops import cache as cache
    from plait._ops import choose as choose
    from plait._ops import concatenate as concatenate
    from plait._ops import crop as crop
    from plait._ops import distribute as distribute
    from plait._ops import epoch as epoch
    from plait._ops import files as files
    from plait._ops import filter as filter
    from plait._ops import generator as generator
    from plait._ops import group as group
    from plait._ops import interleave as interleave
    from plait._ops import lines as lines
    from plait._ops import map as map
    from plait._ops import mix as mix
    from plait._ops import mixup as mixup
    from plait._ops import numbers as numbers
    from plait._ops import parse as parse
    from plait._ops import prefetch as prefetch
    from plait._ops import product as product
    from plait._ops import rebatch as rebatch
    from plait._ops import repeat as repeat
    from plait._ops import saved as saved
    from plait._ops import scan as scan
    from plait._ops import select as select
    from plait._ops import sequence as sequence
    from plait._ops import shard as shard
    from plait._ops import shuffle as shuffle
    from plait._ops import slice as slice
    from plait._ops import sources as sources
    from plait._ops import window as window
    from plait._ops import zip as zip
else:
    __getattr__ = lazy_submodules(__name__)
