"""The operators, one family to a file, each imported when it is first used. None of them imports `Dataset`."""

from typing import TYPE_CHECKING

from plait._core.lazy import import_on_use

if TYPE_CHECKING:
    import plait._ops.access
    import plait._ops.batch.batch
    import plait._ops.batch.group
    import plait._ops.batch.pack
    import plait._ops.batch.rebatch
    import plait._ops.batch.unroll
    import plait._ops.batch.window
    import plait._ops.cache.memory
    import plait._ops.cache.save
    import plait._ops.combine.choose
    import plait._ops.combine.combinations
    import plait._ops.combine.concatenate
    import plait._ops.combine.interleave
    import plait._ops.combine.mix
    import plait._ops.combine.mixup
    import plait._ops.combine.product
    import plait._ops.combine.zip
    import plait._ops.order.epoch
    import plait._ops.order.filter
    import plait._ops.order.ignore_errors
    import plait._ops.order.repeat
    import plait._ops.order.sample
    import plait._ops.order.sample_groups
    import plait._ops.order.select
    import plait._ops.order.shuffle
    import plait._ops.order.slice
    import plait._ops.order.split
    import plait._ops.prefetch
    import plait._ops.ranks.distribute
    import plait._ops.ranks.shard
    import plait._ops.sources.generator
    import plait._ops.sources.lines
    import plait._ops.sources.load
    import plait._ops.sources.memory
    import plait._ops.sources.numbers
    import plait._ops.sources.records
    import plait._ops.sources.sequence
    import plait._ops.sources.tfds
    import plait._ops.transform.augment
    import plait._ops.transform.batched_map
    import plait._ops.transform.decode
    import plait._ops.transform.map
    import plait._ops.transform.one_hot
    import plait._ops.transform.parse
    import plait._ops.transform.random_crop
    import plait._ops.transform.read_files
    import plait._ops.transform.scan  # noqa: F401

for _folder in ("", ".sources", ".order", ".combine", ".batch", ".transform", ".cache", ".ranks"):
    import_on_use(__name__ + _folder)
