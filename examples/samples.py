"""python examples/samples.py: writes the small files that the manual's code reads, in the folder samples/.

It needs Pillow and PyArrow, which are the extras `image` and `arrow`. All the data is made up.
"""

import io
import json
import tarfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from plait.io import TFRecordWriter, serialize_example

CORNERS = {"circle": 60, "square": 4, "triangle": 3}
HEIGHT, WIDTH, RATE = 120, 160, 16_000


def scene(rng, label):
    """A shape in front of sky and ground, and the mask that has its label plus one."""
    rows, horizon = np.arange(HEIGHT)[:, None, None], rng.integers(60, 90)
    colours = np.where(rows < horizon, [90, 150, 215] + rows * [1.2, 0.9, 0.4], [150, 200, 110] - rows * 0.7)
    picture = Image.fromarray(np.uint8(colours.repeat(WIDTH, axis=1)))
    mask, pen = Image.new("L", picture.size), ImageDraw.Draw(picture)
    for left in range(rng.integers(20), WIDTH, 20):
        pen.rectangle((left, horizon - 12, left + 2, horizon + 4), "white")
    shape = (*rng.integers([50, 45], [110, 80]).tolist(), int(rng.integers(24, 38))), list(CORNERS.values())[label]
    pen.regular_polygon(*shape, fill=tuple(rng.integers([170, 20, 20], [255, 200, 120]).tolist()), outline="black")
    ImageDraw.Draw(mask).regular_polygon(*shape, fill=label + 1)
    return picture, mask


def jpeg(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_records(path, rows):
    with TFRecordWriter(place(path)) as writer:
        for row in rows:
            writer.write(serialize_example(row))


def write_pictures(root, rng):
    """48 in a folder for each class, with their masks and a table of both; and 96 with no label."""
    lines = ["image,mask,label"]
    for number in range(48):
        picture, mask = scene(rng, number % 3)
        names = f"photos/{list(CORNERS)[number % 3]}/{number:02}.jpg", f"masks/{number:02}.png"
        place(root / names[0]).write_bytes(jpeg(picture))
        mask.save(place(root / names[1]))
        lines.append(",".join([*names, str(number % 3)]))
    (root / "scenes.csv").write_text("\n".join(lines) + "\n")
    for number in range(96):
        place(root / f"unlabelled/{number:02}.jpg").write_bytes(jpeg(scene(rng, number % 3)[0]))


def write_shards(root, rng):
    """Pictures as a WebDataset tar, and as TFDS lays a dataset out."""
    rows = [{"image": jpeg(scene(rng, number % 3)[0]), "label": number % 3} for number in range(20)]
    with tarfile.open(place(root / "shards/0.tar"), "w") as tar:
        for number, row in enumerate(rows):
            for field, data in {"jpg": row["image"], "cls": b"%d" % row["label"]}.items():
                (member := tarfile.TarInfo(f"{number:04}.{field}")).size = len(data)
                tar.addfile(member, io.BytesIO(data))

    def feature(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    folder, splits = root / "shapes/1.0.0", [{"name": "train", "shardLengths": [len(rows)]}]
    write_records(folder / "shapes-train.tfrecord-00000-of-00001", rows)
    features = feature("FeaturesDict", image=feature("Image", shape=[None, None, 3]), label=feature("ClassLabel"))
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps({"name": "shapes", "splits": splits}))


def write_sounds(root, rng):
    """Three seconds each of a rising or falling tone, with its overtones."""
    for number in range(8):
        pitch = np.geomspace(rng.uniform(150, 300), rng.uniform(900, 1800), 3 * RATE)[:: (-1) ** number]
        phase = 2 * np.pi * pitch.cumsum() / RATE
        samples = sum(6000 / k * np.sin(k * phase) for k in (1, 2, 3)) + rng.normal(0, 60, len(phase))
        with wave.open(str(place(root / f"sounds/{('rising', 'falling')[number % 2]}/{number}.wav")), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(samples.astype("<i2").tobytes())


def write_rows(root, rng):
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name, count in {"few": 40, "many": 200}.items():
        rows = ({"id": number, "x": rng.random(8), "label": number % 10} for number in range(count))
        write_records(root / f"{name}.tfrecord", rows)
    table = pa.table({"price": np.arange(1000.0), "clicks": [3, None] * 500, "history": [[1, 2], [3]] * 500})
    pq.write_table(table, root / "log.parquet", row_group_size=100)
    (root / "notes.jsonl").write_text("".join(json.dumps({"text": f"Note {n}."}) + "\n" for n in range(500)))
    for name in ("web", "code"):
        np.save(root / f"{name}.npy", rng.integers(0, 50, 100_000, np.uint16))  # 0 ends a document


def write_episodes(root, rng):
    """An episode in each record. Each of the seven numbers of an action is that of its step."""
    for name, lengths in {"kitchen": [3, 5], "lab": [4, 4, 6]}.items():
        episodes = (
            {"image": [jpeg(scene(rng, 0)[0])] * steps, "action": np.arange(float(steps)).repeat(7)}
            for steps in lengths
        )
        write_records(root / f"{name}.tfrecord", episodes)


def write_all(root):
    for write in (write_pictures, write_shards, write_sounds, write_rows, write_episodes):
        write(Path(root), np.random.default_rng(0))


if __name__ == "__main__":
    write_all("samples")
