"""The recipes for pictures and sound as a tuner would write them: one function for each batch, under any loader.

They take every short cut that plait does not: the fast inverse DCT, no antialiasing, and one draw for a whole batch's
mixing. `pillow_picture` and `torch_power` are instead the calls that torchvision and torchaudio make.
"""

import ctypes
import functools
import io
import math
import os
import random
import tarfile
import threading
import wave

import cv2
import numpy as np
from episodes import steps_in_memory
from workloads import BATCH, DATA, EXCERPT, FOLDER_CLASSES, MEAN, MEL, RATE, SIDE, STD

cv2.setNumThreads(1)
# RandAugment at magnitude 9 of 30.
SHEAR, SHIFT, DEGREES, ENHANCEMENT, THRESHOLD = 0.09, 30, 9, 0.27, 179
FFT, HOP, MELS = MEL
FRAMES = 1 + EXCERPT // HOP
_own = threading.local()


def window(rows, columns, scale=(0.08, 1), ratio=(3 / 4, 4 / 3)):
    """A random top, left, height and width."""
    for _ in range(10):
        area, shape = rows * columns * random.uniform(*scale), math.exp(random.uniform(*map(math.log, ratio)))
        height, width = round((area / shape) ** 0.5), round((area * shape) ** 0.5)
        if height <= rows and width <= columns:
            return random.randint(0, rows - height), random.randint(0, columns - width), height, width
    return 0, 0, rows, columns


class _Rectangle(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int), ("w", ctypes.c_int), ("h", ctypes.c_int))


def decoded_window(data):
    """By TurboJPEG 3, which decodes only a region. None of its Python wrappers offers that."""
    import simplejpeg

    if not hasattr(_own, "turbo"):
        turbo = ctypes.CDLL(str(DATA / "turbojpeg/lib/libturbojpeg.so"))
        turbo.tj3Init.restype = ctypes.c_void_p
        _own.turbo, _own.handle = turbo, ctypes.c_void_p(turbo.tj3Init(1))
        for setting in (9, 10):  # TJPARAM_FASTUPSAMPLE and TJPARAM_FASTDCT
            turbo.tj3Set(_own.handle, setting, 1)
    turbo, handle, size = _own.turbo, _own.handle, ctypes.c_size_t(len(data))
    top, left, height, width = window(*simplejpeg.decode_jpeg_header(data)[:2])
    start = left // 16 * 16
    pixels = np.empty((height, left + width - start, 3), np.uint8)
    failed = turbo.tj3DecompressHeader(handle, data, size)
    failed |= turbo.tj3SetCroppingRegion(handle, _Rectangle(start, top, pixels.shape[1], height))
    failed |= turbo.tj3Decompress8(handle, data, size, ctypes.c_void_p(pixels.ctypes.data), 0, 0)
    assert not failed
    return pixels[:, left - start :]


def _motions(sign):
    return [
        [1, sign * SHEAR, 0, 0, 1, 0],
        [1, 0, 0, sign * SHEAR, 1, 0],
        [1, 0, sign * SHIFT, 0, 1, 0],
        [1, 0, 0, 0, 1, sign * SHIFT],
    ]


_SOLARIZED = np.uint8([level if level < THRESHOLD else 255 - level for level in range(256)])


def opencv_operation(x, which, sign):
    more = sign * ENHANCEMENT
    if which < 5:
        turn = which == 4 and cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), sign * DEGREES, 1)
        matrix = turn if which == 4 else np.float32(_motions(sign)[which]).reshape(2, 3)
        return cv2.warpAffine(x, matrix, (SIDE, SIDE), flags=cv2.INTER_NEAREST)
    match which:
        case 5:
            return cv2.addWeighted(x, 1 + more, x, 0, 0)
        case 6:
            return cv2.addWeighted(x, 1 + more, x, 0, -more * cv2.mean(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY))[0])
        case 7:
            grey = cv2.cvtColor(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            return cv2.addWeighted(x, 1 + more, grey, -more, 0)
        case 8:
            weights = np.full((3, 3), -more / 13, np.float32)
            weights[1, 1] = 1 + more * 8 / 13
            return cv2.filter2D(x, -1, weights)
        case 9:
            return x & np.uint8(254)
        case 10:
            return cv2.LUT(x, _SOLARIZED)
        case 11:
            return cv2.merge([cv2.normalize(plane, None, 0, 255, cv2.NORM_MINMAX) for plane in cv2.split(x)])
        case 12:
            return cv2.merge(list(map(cv2.equalizeHist, cv2.split(x))))
    return x


def pillow_operation(x, which, sign):
    from PIL import Image, ImageEnhance, ImageOps

    if which < 4:
        return x.transform(x.size, Image.Transform.AFFINE, _motions(sign)[which])
    if 5 <= which < 9:
        enhancer = getattr(ImageEnhance, ("Brightness", "Contrast", "Color", "Sharpness")[which - 5])
        return enhancer(x).enhance(1 + sign * ENHANCEMENT)
    others = {
        4: lambda: x.rotate(sign * DEGREES),
        9: lambda: ImageOps.posterize(x, 7),
        10: lambda: ImageOps.solarize(x, THRESHOLD),
        11: lambda: ImageOps.autocontrast(x),
        12: lambda: ImageOps.equalize(x),
    }
    return others[which]() if which in others else x


def _operated(picture, operation, count):
    for _ in range(count):
        picture = operation(picture, random.randrange(14), random.choice((-1, 1)))
    return picture


def opencv_picture(data, operations):
    picture = cv2.resize(decoded_window(data), (SIDE, SIDE))
    return _operated(cv2.flip(picture, 1) if random.random() < 0.5 else picture, opencv_operation, operations)


def pillow_picture(data, operations):
    from PIL import Image, ImageOps

    whole = Image.open(io.BytesIO(data))
    top, left, height, width = window(whole.height, whole.width)
    picture = whole.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return np.asarray(
        _operated(ImageOps.mirror(picture) if random.random() < 0.5 else picture, pillow_operation, operations)
    )


def erased_and_mixed(batch, labels):
    for picture in batch:
        if random.random() < 0.25:
            top, left, height, width = window(SIDE, SIDE, (0.02, 0.33), (0.3, 3.3))
            picture[:, top : top + height, left : left + width] = 0
    if random.random() < 0.5:
        weight, held = random.betavariate(0.8, 0.8), None
        for first, second in batch.reshape(-1, 2, 3 * SIDE, SIDE):
            held = cv2.addWeighted(first, weight, second, 1 - weight, 0, held)
            cv2.addWeighted(second, weight, first, 1 - weight, 0, second)
            first[...] = held
    else:
        side = int(SIDE * random.random() ** 0.5)
        weight, (top, left) = 1 - (side / SIDE) ** 2, (random.randint(0, SIDE - side) for _ in range(2))
        for first, second in batch.reshape(-1, 2, 3, SIDE, SIDE)[..., top : top + side, left : left + side]:
            held = first.copy()
            first[...], second[...] = second, held
    rows = np.eye(FOLDER_CLASSES, dtype=np.float32)[labels]
    return batch, weight * rows + (1 - weight) * rows[np.arange(len(rows)) ^ 1]


def picture_batch(paths, labels, whole_recipe, picture):
    batch = np.empty((len(paths), 3, SIDE, SIDE), np.float32)
    for path, row in zip(paths, batch, strict=True):
        with open(path, "rb", buffering=0) as file:
            planes = cv2.split(picture(file.read(), 2 * whole_recipe))
        for plane, place, mean, std in zip(planes, row, MEAN, STD, strict=True):
            cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, place, cv2.CV_32F)
    return erased_and_mixed(batch, labels) if whole_recipe else (batch, labels)


TAPER = (np.hanning(FFT + 1)[:FFT] / 2**15).astype(np.float32)


@functools.cache
def mel_filters():
    bins = np.log1p(np.fft.rfftfreq(FFT, 1 / RATE) / 700)
    peaks = np.linspace(0, bins[-1], MELS + 2)
    return np.float32([np.interp(bins, peaks[mel : mel + 3], [0, 1, 0]) for mel in range(MELS)])


@functools.cache
def narrow_filters():
    """For OpenCV's packed spectra, in groups of sixteen that each multiply only the bins that they cover."""
    groups = []
    for group in mel_filters().repeat(2, axis=1)[:, 1:-1].reshape(-1, 16, FFT):
        first, *_, last = np.flatnonzero(group.any(axis=0))
        groups.append((slice(first, last + 1), group[:, first : last + 1].copy()))
    return groups


def opencv_power(excerpts):
    batch, padded = np.empty((len(excerpts), MELS, FRAMES), np.float32), np.zeros(EXCERPT + FFT, np.float32)
    framed = np.lib.stride_tricks.sliding_window_view(padded, FFT)[::HOP]
    for samples, row in zip(excerpts, batch, strict=True):
        padded[FFT // 2 : -FFT // 2] = samples
        spectra = framed * TAPER
        np.square(cv2.dft(spectra, spectra, cv2.DFT_ROWS), out=spectra)
        for (bins, weights), place in zip(narrow_filters(), row.reshape(-1, 16, FRAMES), strict=True):
            np.matmul(weights, spectra.T[bins], out=place)
    return batch


def torch_power(excerpts):
    import torch

    spectra = torch.stft(
        torch.from_numpy(np.float32(excerpts)), FFT, HOP, window=torch.from_numpy(TAPER), return_complex=True
    )
    real, imaginary = torch.view_as_real(spectra).square_().unbind(-1)
    return (torch.from_numpy(mel_filters()) @ (real + imaginary)).contiguous().numpy()


def sound_batch(paths, labels, power):
    excerpts = []
    for path in paths:
        with wave.open(path) as file:
            file.setpos(random.randint(0, file.getnframes() - EXCERPT))
            excerpts.append(np.frombuffer(file.readframes(EXCERPT), "<i2"))
    batch = power(excerpts)
    for row in batch:
        row += 1e-6
        cv2.log(row, row)
        for lines, most in ((row, 27), (row, 27), (row.T, 40), (row.T, 40)):
            width = random.randint(0, most)
            lines[random.randint(0, len(lines) - width) :][:width] = 0
    return batch, labels


def resized(jpegs):
    import simplejpeg

    batch = np.empty((len(jpegs), SIDE, SIDE, 3), np.uint8)
    for data, row in zip(jpegs, batch, strict=True):
        cv2.resize(simplejpeg.decode_jpeg(data, "RGB", True, True), (SIDE, SIDE), row)
    return batch


def tar_batches():
    """As `batches_of`, from an index of the members."""
    places = []
    for path in sorted(DATA.glob("shards/*")):
        with tarfile.open(path) as tar:
            descriptor = os.open(path, os.O_RDONLY)
            places += [(descriptor, member.size, member.offset_data) for member in tar]

    def make(numbers):
        labels, jpegs, captions = ([os.pread(*places[3 * n + field]) for n in numbers] for field in range(3))
        return resized(jpegs), np.array(list(map(int, labels))), captions

    return len(places) // 3, make


def photo_batches():
    """As `batches_of`, from JPEGs that have been parsed and are in memory."""
    from tfrecord import example_pb2
    from with_elements import in_memory

    examples = [example_pb2.Example.FromString(record).features.feature for record in in_memory("photos")]
    jpegs = [example["image"].bytes_list.value[0] for example in examples]
    labels = np.array([example["label"].int64_list.value[0] for example in examples])
    return len(jpegs), lambda numbers: (resized([jpegs[number] for number in numbers]), labels[numbers])


def batches_of(name, usual=False):
    """The number of files, and the function from a list of their numbers to a batch."""
    if name == "photos":
        return photo_batches()
    if name == "tars":
        return tar_batches()
    if name == "episodes":
        return steps_in_memory()
    files = sorted((DATA / ("sounds" if name == "sound" else "pictures")).glob("*/*"))
    paths, labels = list(map(str, files)), np.array([int(file.parent.name) for file in files])
    if name == "sound":
        make = functools.partial(sound_batch, power=torch_power if usual else opencv_power)
    else:
        make = functools.partial(
            picture_batch, whole_recipe=name == "recipe", picture=pillow_picture if usual else opencv_picture
        )
    return len(paths), lambda numbers: make([paths[number] for number in numbers], labels[numbers])


def shuffled(count, size):
    while True:
        order = random.sample(range(count), count)
        yield from (order[start : start + size] for start in range(0, count - size + 1, size))


def spdl_pipeline(name):
    from spdl.pipeline import PipelineBuilder

    count, make = batches_of(name)
    stages = PipelineBuilder().add_source(shuffled(count, BATCH[name])).pipe(make, concurrency=2).add_sink(2)
    with (pipeline := stages.build(num_threads=2)).auto_stop():
        yield from pipeline


def grain_pipeline(name):
    import grain

    count, make = batches_of(name)
    batches = grain.MapDataset.range(count).shuffle(0).repeat().batch(BATCH[name], batch_fn=list).map(make)
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))


def usual_pipeline(name):
    from torch.utils.data import DataLoader, Dataset

    count, make = batches_of(name, usual=True)
    batches = type("Batches", (Dataset,), {"__getitem__": lambda _, numbers: make(numbers)})()
    return DataLoader(batches, None, sampler=shuffled(count, BATCH[name]), num_workers=2)
