"""Each workload in plait, as a user would first write it, with no tuning."""

import itertools

import numpy as np
import workloads
from workloads import BATCH, CLASSES, CORPORA, LIST_KEYS, SCALAR_KEYS, clips, files, stems

import plait
from plait import Dataset, audio, image
from plait.io import FixedLenFeature, ImageFeature, LabelsFeature, RaggedFeature, RawFeature

SESSION = {
    **dict.fromkeys(LIST_KEYS, RaggedFeature(np.int64)),
    **dict.fromkeys(SCALAR_KEYS, FixedLenFeature((), np.int64)),
}
EPISODE = {
    "image": plait.io.VarLenFeature(bytes),
    "action": plait.io.FixedLenSequenceFeature((workloads.JOINTS,), np.float32, allow_missing=True),
}


def unrolled(paths):
    return plait.TFRecordDataset(paths).parse(EPISODE).unroll({"image": workloads.SEEN, "action": workloads.AHEAD})


def recipe(name):
    if name == "sound":
        sounds = plait.FolderDataset(workloads.DATA / "sounds").shuffle().repeat()
        mel = audio.LogMel(workloads.RATE, *workloads.MEL, htk=True, norm=None)
        steps = audio.RandomExcerpt(workloads.EXCERPT), mel, audio.SpecAugment(27, 40)
        return sounds.decode({"data": plait.io.AudioFeature(mono=True)}).augment(*steps)
    files = plait.FolderDataset(workloads.DATA / "pictures")
    if name == "pixels":
        pictures = files.decode({"data": ImageFeature((256, 341))}).cache(workloads.DATA / "pixels").shuffle().repeat()
    else:
        pictures = files.shuffle().repeat().decode({"data": ImageFeature()})
    crop = image.RandomResizedCrop(workloads.SIDE), image.RandomHorizontalFlip()
    normalize = image.Normalize(workloads.MEAN, workloads.STD, channels_first=True)
    if name != "recipe":
        return pictures.augment(*crop, normalize)
    return (
        pictures.augment(*crop, image.RandAugment(), normalize, image.RandomErasing(0.25))
        .one_hot("label", workloads.FOLDER_CLASSES)
        .mixup(alpha=0.8, cutmix=1.0, partner="adjacent")
    )


def corpus(name):
    pattern = workloads.DATA / f"corpora/{name}-*"
    return plait.TokenDataset(pattern, workloads.SEQUENCE + 1, dtype=np.uint16, overlap=1)


def pipeline(name):
    n, label = BATCH[name], FixedLenFeature((), np.int64)
    read = lambda which, **spec: plait.TFRecordDataset(files(which)).parse(spec)
    if name == "semi":
        image, mask = RawFeature((128, 128, 3), np.uint8), RawFeature((128, 128), np.uint8)
        ds = Dataset.zip(
            read("paired", image=image, mask=mask).shuffle(),
            read("images", image=image).shuffle(),
            read("masks", mask=mask).shuffle(),
            lead=0,
        ).repeat()
    elif name == "mixup":
        spec = {"data": FixedLenFeature((1, 64, 96), np.float32), "labels": LabelsFeature(range(CLASSES), sep="#")}
        ds = read("train", **spec).shuffle().repeat().mixup(read("aug", **spec).shuffle(), alpha=0.4)
    elif name == "stems":
        return Dataset.from_sequence(stems()).shuffle().repeat().padded_batch(n).prefetch()
    elif name == "product":
        spec = {"image": RawFeature((28, 28), np.uint8), "label": label}
        ds = Dataset.product(read("left", **spec), read("right", **spec)).shuffle().repeat()
    elif name == "generator":
        ds = Dataset.from_generator(clips, output_signature=(plait.TensorSpec((32, 32, 3, 8), np.float32),) * 2)
    elif name == "clicks":
        ds = plait.TFRecordDataset(files("clicks")).parse().shuffle().repeat()
    elif name == "photos":
        ds = read("photos", image=ImageFeature((224, 224)), label=label).shuffle().repeat()
    elif name == "crop":
        ds = (
            read("photos", image=ImageFeature(), label=label)
            .shuffle()
            .repeat()
            .random_crop((224, 224), keys="image", scale=(0.08, 1), flip=True)
        )
    elif name in ("folder", "pixels", "recipe", "sound"):
        ds = recipe(name)
    elif name == "tars":
        ds = plait.TarDataset(workloads.DATA / "shards").shuffle().repeat()
        ds = ds.decode({"jpg": ImageFeature((224, 224)), "cls": int})
    elif name == "episodes":
        ds = unrolled(files("robot")).shuffle().repeat().decode({"image": ImageFeature()})
    elif name == "table":
        ds = plait.ParquetDataset(workloads.DATA / "rows").shuffle(workloads.WINDOW, blocks=True)
        return ds.repeat().padded_batch(n, [workloads.HISTORY]).prefetch()
    elif name == "tokens":
        ds = Dataset.mix([corpus(own).shuffle() for own in CORPORA], [weight for weight, _ in CORPORA.values()])
    elif name == "corpus":
        ds = corpus("web").shuffle().repeat()
    elif name == "corpora":
        ds = Dataset.mix([corpus(own).shuffle() for own, _ in zip(itertools.cycle(CORPORA), range(100))])
    elif name == "fixed":
        ds = plait.FixedLengthRecordDataset(workloads.DATA / "fixed.bin", 3073).shuffle().repeat()
        ds = ds.decode(RawFeature((3073,), np.uint8))
    elif name == "lines":
        ds = plait.TextLineDataset(workloads.DATA / "lines.txt").repeat()
    elif name == "strings":
        ds = read("strings", **{f"s{k}": FixedLenFeature((), bytes) for k in range(20)}).shuffle().repeat()
    elif name == "packing":
        ds = Dataset.from_sequence(workloads.documents()).shuffle().repeat().pack(workloads.SEQUENCE)
    elif name == "ragged":
        ds = read("sessions", **SESSION).shuffle().repeat()
    elif name == "interleave":
        ds = (
            Dataset.list_files(files("sessions"))
            .interleave(plait.TFRecordDataset)
            .shuffle(1000)
            .repeat()
            .parse(SESSION)
        )
    elif name == "gzip":
        ds = read("gzipped", **SESSION).repeat()
    elif name == "identity":
        ds = plait.TFRecordDataset(files("clicks")).parse().shuffle().repeat().map(lambda x: x)
    elif name == "padded":
        spec = {**SESSION, **dict.fromkeys(LIST_KEYS, plait.io.FixedLenSequenceFeature([], np.int64, True))}
        ds = plait.TFRecordDataset(files("sessions")).shuffle(10000).repeat()
        return ds.map(lambda x: plait.io.parse_single_example(x, spec)).padded_batch(n).prefetch()
    elif name == "single":
        spec = {
            **{f"f{k}": FixedLenFeature([], np.float32) for k in range(13)},
            **{f"c{k}": FixedLenFeature([], np.int64) for k in range(26)},
            "label": label,
        }
        ds = (
            plait.TFRecordDataset(files("clicks"))
            .shuffle(10000)
            .repeat()
            .map(lambda x: plait.io.parse_single_example(x, spec))
        )
    return ds.batch(n).prefetch()
