"""Each workload for the loaders that work an element at a time: Grain and PyTorch's DataLoader."""

import itertools
import random

import numpy as np
from workloads import BATCH, CLASSES, clips, files, stems


def in_memory(which):
    import tfrecord

    return [bytes(r) for f in files(which) for r in tfrecord.reader.tfrecord_iterator(f)]


def element_source(name):
    """The length and the item function. Raw records are held in memory, and no checksum is checked."""
    from tfrecord import example_pb2

    parse = lambda r: example_pb2.Example.FromString(r).features.feature
    u8 = lambda e, k, *s: np.frombuffer(e[k].bytes_list.value[0], np.uint8).reshape(s)
    if name == "semi":
        p, i, m = map(in_memory, ("paired", "images", "masks"))

        def item(k):
            e = parse(p[k % len(p)])
            return (
                u8(e, "image", 128, 128, 3),
                u8(e, "mask", 128, 128),
                u8(parse(i[k]), "image", 128, 128, 3),
                u8(parse(m[k % len(m)]), "mask", 128, 128),
            )

        return len(i), item
    if name == "mixup":
        t, a = map(in_memory, ("train", "aug"))

        def sound(r):
            e, y = parse(r), np.zeros(CLASSES, np.float32)
            y[[int(v) for v in e["labels"].bytes_list.value[0].split(b"#")]] = 1
            return np.asarray(e["data"].float_list.value, np.float32).reshape(1, 64, 96), y

        def item(k):
            lam = np.float32(np.random.beta(0.4, 0.4))
            return tuple(lam * u + (1 - lam) * v for u, v in zip(sound(t[k]), sound(a[k % len(a)]), strict=False))

        return len(t), item
    if name == "product":
        a, b = map(in_memory, ("left", "right"))
        digit = lambda e: (u8(e, "image", 28, 28), e["label"].int64_list.value[0])
        return len(a) * len(b), lambda k: (digit(parse(a[k // len(b)])), digit(parse(b[k % len(b)])))
    if name == "clicks":
        rows = in_memory("clicks")
        return len(rows), lambda k: {
            n: (f.float_list if n[0] == "f" else f.int64_list).value[0] for n, f in parse(rows[k]).items()
        }
    if name in ("photos", "crop"):
        import cv2
        import simplejpeg
        from by_hand import window

        rows = in_memory("photos")

        def item(k):
            e = parse(rows[k])
            image = simplejpeg.decode_jpeg(e["image"].bytes_list.value[0], fastdct=True, fastupsample=True)
            if name == "crop":
                top, left, height, width = window(*image.shape[:2])
                image = image[top : top + height, left : left + width]
            image = cv2.resize(image, (224, 224))
            return cv2.flip(image, 1) if name == "crop" and random.random() < 0.5 else image, e[
                "label"
            ].int64_list.value[0]

        return len(rows), item
    if name == "stems":
        rows = stems()
        return len(rows), rows.__getitem__
    raise ValueError(f"{name} is not written for this loader")


def pad(rows):
    out = {}
    for k in rows[0]:
        out[k] = np.zeros((len(rows), max(len(r[k]) for r in rows), 128), np.float32)
        for slot, r in zip(out[k], rows, strict=False):
            slot[: len(r[k])] = r[k]
    return out


def grain_pipeline(name, threads):
    import grain

    size, item = element_source(name)
    ds = (
        grain.MapDataset.range(size)
        .shuffle(0)
        .repeat()
        .map(item)
        .batch(BATCH[name], batch_fn=pad if name == "stems" else None)
    )
    return ds.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))


def torch_pipeline(name, workers):
    import warnings

    import torch.utils.data as td

    warnings.simplefilter("ignore")
    if name == "generator":
        data, shuffle = type("Clips", (td.IterableDataset,), {"__iter__": lambda s: clips()})(), False
    else:
        size, item = element_source(name)
        data, shuffle = (
            type("Rows", (td.Dataset,), {"__len__": lambda s: size, "__getitem__": lambda s, k: item(k)})(),
            True,
        )
    loader = td.DataLoader(
        data,
        BATCH[name],
        shuffle,
        num_workers=workers,
        drop_last=True,
        persistent_workers=workers > 0,
        collate_fn=pad if name == "stems" else None,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))
