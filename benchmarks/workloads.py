"""The measured workloads and their data, which is written once. TensorFlow writes the record files."""

import functools
import os
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("YARDSTICK_DATA", Path.home() / ".cache/plait-yardstick"))
CLASSES = 50
BATCH = {
    "semi": 32,
    "mixup": 64,
    "stems": 32,
    "product": 256,
    "generator": 16,
    "clicks": 1024,
    "photos": 64,
    "ragged": 512,
    "interleave": 512,
    "gzip": 512,
    "single": 1024,
    "padded": 512,
    "identity": 1024,
    "crop": 64,
    "folder": 64,
    "recipe": 64,
    "sound": 32,
    "tars": 64,
    "episodes": 64,
    "table": 1024,
    "tokens": 16,
    "packing": 16,
    "pixels": 64,
    "corpus": 16,
    "corpora": 16,
    "fixed": 128,
    "lines": 1024,
    "strings": 1024,
}
SIDE, MEAN, STD, FOLDER_CLASSES = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 100
# MEL is the length of the transform, the hop and the number of mels.
RATE, EXCERPT, MEL = 16_000, 32_000, (400, 160, 80)
# The rows of a row group, the groups of a file, the longest list, and the rows that are shuffled together.
GROUP, GROUPS, HISTORY, WINDOW = 50_000, 10, 8, 100_000
# Each corpus has a weight and a number of tokens.
SEQUENCE, CORPORA = 2048, {"web": (0.5, 25_000_000), "code": (0.3, 15_000_000), "books": (0.2, 10_000_000)}
# The offsets of the frames and the actions of a step.
SEEN, AHEAD, FRAME_SIDE, JOINTS = [-1, 0], [0, 1, 2, 3], 128, 7
LIST_KEYS = [
    f"session/history/recent_{thing}/hashed_ids"
    for thing in ("queries", "clicks", "views", "carts", "orders", "brands", "sellers", "categories")
]
SCALAR_KEYS = [f"session/context/request_{thing}_bucket" for thing in ("country", "device", "hour", "channel")]


def files(name):
    return sorted(str(p) for p in DATA.glob(f"{name}-*.tfrecord"))


def stems():
    rng = np.random.default_rng(0)
    keys = ["x_mixed", "y_src0", "y_src1", "y_src2", "y_src3"]
    return [{k: rng.random((n, 128), np.float32) for k in keys} for n in rng.integers(32, 129, 1000)]


@functools.cache
def documents():
    """200,000 arrays of token ids, of log-normal length with a mean of about 400."""
    rng = np.random.default_rng(5)
    lengths = np.clip(rng.lognormal(5.69, 0.8, 200_000), 8, SEQUENCE).astype(np.int64)
    return np.split(rng.integers(50_000, size=lengths.sum(), dtype=np.int32), lengths.cumsum()[:-1])


def clips():
    pool = np.random.default_rng(0).random((64, 32, 32, 3, 8), np.float32)
    i = 0
    while True:
        i += 1
        yield pool[i % 64], pool[i % 64]


def write_main():
    import io

    import skimage.data
    import tensorflow as tf
    from PIL import Image

    DATA.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    T = tf.train
    B = lambda v: T.Feature(bytes_list=T.BytesList(value=[v]))
    F = lambda v: T.Feature(float_list=T.FloatList(value=v))
    I = lambda v: T.Feature(int64_list=T.Int64List(value=v))

    def write(name, n, one, shards=4):
        for s in range(shards):
            with tf.io.TFRecordWriter(str(DATA / f"{name}-{s}.tfrecord")) as w:
                for i in range(n // shards):
                    w.write(T.Example(features=T.Features(feature=one(i))).SerializeToString())

    u8 = lambda *s: B(rng.integers(0, 256, s, np.uint8).tobytes())
    write("paired", 2000, lambda i: {"image": u8(128, 128, 3), "mask": u8(128, 128)})
    write("images", 4000, lambda i: {"image": u8(128, 128, 3)})
    write("masks", 1000, lambda i: {"mask": u8(128, 128)})
    sound = lambda i: {
        "filename": B(b"clip%06d.wav" % i),
        "times": F([0, 1]),
        "data": F(rng.random(64 * 96, np.float32)),
        "labels": B("#".join(map(str, rng.choice(CLASSES, rng.integers(1, 4), replace=False))).encode()),
    }
    write("train", 12000, sound)
    write("aug", 5000, sound)
    digit = lambda i: {"image": u8(28, 28), "label": I([i % 10])}
    write("left", 3000, digit)
    write("right", 5000, digit)
    write(
        "clicks",
        200_000,
        lambda i: {
            **{f"f{k}": F([v]) for k, v in enumerate(rng.random(13))},
            **{f"c{k}": I([v]) for k, v in enumerate(rng.integers(0, 10**6, 26))},
            "label": I([i % 2]),
        },
    )
    photos = [
        Image.fromarray(f())
        for f in (skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea, skimage.data.rocket)
    ]

    def photo(i):
        out = io.BytesIO()
        photos[i % 4].rotate(rng.uniform(-8, 8)).resize((500, 375)).save(out, "JPEG", quality=90)
        return {"image": B(out.getvalue()), "label": I([i % 1000])}

    write("photos", 2000, photo)


def write_sessions():
    """Long keys in a new order in each record, with ragged integer lists; plain and as gzip."""
    import tensorflow as tf

    from plait.io import serialize_example

    rng, keys = np.random.default_rng(0), LIST_KEYS + SCALAR_KEYS
    for shard in range(16):
        plain = tf.io.TFRecordWriter(str(DATA / f"sessions-{shard:02}.tfrecord"))
        packed = tf.io.TFRecordWriter(str(DATA / f"gzipped-{shard:02}.tfrecord"), "GZIP")
        with plain, packed:
            for _ in range(5000):
                lengths = [*rng.integers(0, 41, len(LIST_KEYS)), *[1] * len(SCALAR_KEYS)]
                ids = np.split((10 ** rng.uniform(0, 7, sum(lengths))).astype(np.int64), np.cumsum(lengths))
                # Protobuf's own serialiser would put the keys in one order.
                record = serialize_example({keys[at]: ids[at] for at in rng.permutation(len(keys))})
                plain.write(record)
                packed.write(record)


def write_folders():
    """2,000 JPEGs of 500 × 375, and 320 WAV files of ten seconds, in a folder for each class."""
    import wave

    import skimage.data
    from PIL import Image

    rng, seconds = np.random.default_rng(0), np.arange(10 * RATE) / RATE
    originals = [getattr(skimage.data, name)() for name in ("astronaut", "coffee", "chelsea", "rocket")]
    # Mirrored edges fill the corners that a turn leaves, which would otherwise be black and quick to decode.
    padded = [
        Image.fromarray(np.pad(Image.fromarray(one).resize((500, 375)), ((60, 60), (60, 60), (0, 0)), "reflect"))
        for one in originals
    ]
    for number in range(2000):
        (folder := DATA / f"pictures/{number % FOLDER_CLASSES:02}").mkdir(parents=True, exist_ok=True)
        turned = padded[rng.integers(4)].rotate(rng.uniform(-8, 8), Image.Resampling.BICUBIC)
        turned.crop((60, 60, 560, 435)).save(folder / f"{number:04}.jpg", quality=90)
    for number in range(320):
        (folder := DATA / f"sounds/{number % 10}").mkdir(parents=True, exist_ok=True)
        samples = 9000 * np.sin(rng.uniform(500, 2000) * seconds**1.2) + rng.normal(0, 300, len(seconds))
        with wave.open(str(folder / f"{number:03}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(samples.astype("<i2").tobytes())


def write_formats():
    """The folder's JPEGs as eight tars, two million rows of a click log as Parquet, and three corpora of tokens."""
    import io
    import tarfile

    import pyarrow
    from pyarrow import parquet

    rng, pictures, count = np.random.default_rng(0), sorted(DATA.glob("pictures/*/*")), GROUP * GROUPS
    # Small ids are the common ones.
    ids = lambda kinds, count: (kinds ** rng.random(count)).astype(np.int64)
    for name in ("shards", "rows", "corpora"):
        (DATA / name).mkdir(exist_ok=True)
    for shard in range(8):
        with tarfile.open(DATA / f"shards/{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for path in pictures[shard::8]:
                label = path.parent.name.encode()
                for field, data in {"cls": label, "jpg": path.read_bytes(), "txt": b"a picture of " + label}.items():
                    (member := tarfile.TarInfo(f"{path.stem}.{field}")).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    for part in range(4):
        ends = np.append(0, rng.integers(HISTORY + 1, size=count).cumsum())
        columns = {
            **{
                f"f{k}": np.float32(np.log1p(ids(1000, count)) if k < 10 else rng.normal(size=count)) for k in range(13)
            },
            **{f"c{k}": ids(kinds, count) for k, kinds in enumerate(np.geomspace(5, 1e6, 26))},
            "label": rng.integers(4, size=count) // 3,
            "history": pyarrow.ListArray.from_arrays(ends, ids(10_000, ends[-1])),
        }
        parquet.write_table(pyarrow.table(columns), DATA / f"rows/{part}.parquet", GROUP, compression="zstd")
    for corpus, (_, tokens) in CORPORA.items():
        for part in range(2):
            ids(50_000, tokens // 2).astype(np.uint16).tofile(DATA / f"corpora/{corpus}-{part}.bin")


def write_episodes():
    """320 episodes of 40 to 120 steps, in each of which a camera wanders over a photograph."""
    import io

    import skimage.data
    import tensorflow as tf
    from PIL import Image

    rng, T, margin = np.random.default_rng(0), tf.train, 64
    originals = [getattr(skimage.data, name)() for name in ("astronaut", "coffee", "chelsea", "rocket")]
    small = [Image.fromarray(one).resize((FRAME_SIDE, FRAME_SIDE), Image.Resampling.BOX) for one in originals]
    padded = [Image.fromarray(np.pad(one, ((margin, margin), (margin, margin), (0, 0)), "reflect")) for one in small]

    def frame(scene, x, y, degrees):
        view = scene.rotate(degrees, Image.Resampling.BILINEAR, translate=(x, y))
        view.crop((margin, margin, *[margin + FRAME_SIDE] * 2)).save(out := io.BytesIO(), "JPEG", quality=85)
        return out.getvalue()

    for shard in range(4):
        with tf.io.TFRecordWriter(str(DATA / f"robot-{shard}.tfrecord")) as writer:
            for _ in range(80):
                scene, actions = padded[rng.integers(4)], rng.normal(size=(rng.integers(40, 121), JOINTS))
                frames = [frame(scene, *pose[:3]) for pose in actions.cumsum(axis=0)]
                features = {
                    "image": T.Feature(bytes_list=T.BytesList(value=frames)),
                    "action": T.Feature(float_list=T.FloatList(value=actions.ravel())),
                }
                writer.write(T.Example(features=T.Features(feature=features)).SerializeToString())


def write_texts():
    """Records of twenty short strings, a million lines, and 50,000 labelled pictures as CIFAR-10 stores them."""
    from plait.io import TFRecordWriter, serialize_example

    rng = np.random.default_rng(0)
    words = np.array([rng.bytes(size).hex().encode() for size in rng.integers(2, 9, 10_000)], object)
    with TFRecordWriter(DATA / "strings-0.tfrecord") as writer:
        for row in rng.choice(words, (100_000, 20)):
            writer.write(serialize_example({f"s{k}": word for k, word in enumerate(row)}))
    (DATA / "lines.txt").write_bytes(b"".join(b" ".join(row) + b"\n" for row in rng.choice(words, (1_000_000, 7))))
    (DATA / "fixed.bin").write_bytes(rng.bytes(50_000 * 3073))


def make():
    writers = {
        "done": write_main,
        "sessions.done": write_sessions,
        "robot.done": write_episodes,
        "folders.done": write_folders,
        "shards.done": write_formats,
        "texts.done": write_texts,
    }
    for marker, write in writers.items():
        if not (DATA / marker).exists():
            print(f"Writing benchmark data to {DATA}", flush=True)
            write()
            (DATA / marker).touch()


if __name__ == "__main__":
    make()
