"""Multi-label sound tagging in Keras, with mixup of two sets of TFRecords.

The file makes its data: noisy spectrograms in which each of 20 classes is a harmonic tone of its own pitch and rhythm.
It runs on any Keras 3 back end. Needs keras and scikit-learn.
"""

import argparse
import tempfile

import keras
import numpy as np
from sklearn.metrics import average_precision_score

import plait
from plait.io import FixedLenFeature, LabelsFeature, TFRecordWriter, serialize_example

CLASSES, BANDS, FRAMES = 20, 32, 24


def write(path, count, noise, rng):
    bands, frames = np.arange(BANDS)[:, None], np.arange(FRAMES)
    with TFRecordWriter(path) as writer:
        for n in range(count):
            labels = np.sort(rng.choice(CLASSES, rng.integers(1, 4), replace=False))
            data = rng.normal(0, noise, (1, BANDS, FRAMES))
            for label in labels:
                pitch = 3 + label // 2 * 1.3 + rng.normal(0, 0.15)
                tone = np.exp(-((bands - pitch) ** 2)) + 0.6 * np.exp(-((bands - 2 * pitch) ** 2))
                data += tone * (1 + np.sin(frames * (0.4, 1.8)[label % 2] + rng.uniform(0, 7)))
            record = {"filename": f"{n // 4}.wav", "times": [n % 4, n % 4 + 1.0], "data": data.astype(np.float32)}
            writer.write(serialize_example({**record, "labels": "#".join(map(str, labels))}))


def read(path):
    return plait.TFRecordDataset(path).parse(
        {
            "filename": FixedLenFeature((), bytes),
            "times": FixedLenFeature((2,), np.float32),
            "data": FixedLenFeature((1, BANDS, FRAMES), np.float32),
            "labels": LabelsFeature(range(CLASSES), sep="#"),
        }
    )


def tagger(channels_first):
    layers = keras.layers
    # Many CPU kernels convolve only with channels last, so the other layout is turned round inside the model.
    first = [keras.Input((1, BANDS, FRAMES)), layers.Permute((2, 3, 1))]
    return keras.Sequential(
        [
            *(first if channels_first else [keras.Input((BANDS, FRAMES, 1))]),
            layers.Conv2D(16, (3, 7), (1, 2), activation="relu"),
            layers.AveragePooling2D((1, 9)),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(CLASSES),
        ]
    )


def main(quick=False, channels_first=False):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)

    def to_pair(batch):
        return batch["data"] if channels_first else batch["data"].transpose(0, 2, 3, 1), batch["labels"]

    with tempfile.TemporaryDirectory() as folder:
        for name, count, noise in (("train", 1000, 0.7), ("extra", 2500, 1.0), ("test", 400, 0.7)):
            write(f"{folder}/{name}.tfrecord", count, noise, rng)
        train, extra = (
            read(f"{folder}/train.tfrecord").shuffle(seed=0),
            read(f"{folder}/extra.tfrecord").shuffle(seed=1),
        )
        mixed = train.mixup(extra, alpha=0.4, keys=["data", "labels"], seed=2).batch(50).map(to_pair).prefetch()

        model = tagger(channels_first)
        model.compile(keras.optimizers.Adam(5e-3), keras.losses.BinaryCrossentropy(from_logits=True))
        model.fit(plait.to_keras(mixed), epochs=8 if quick else 100, verbose=2)

        # Evaluation keeps each excerpt's file name and times beside its scores.
        test = read(f"{folder}/test.tfrecord")
        scores = model.predict(plait.to_keras(test.batch(100).map(to_pair)), verbose=0)
        whole = test.batch(len(test))[0]

    for name, (start, end), row in zip(whole["filename"][:3], whole["times"], scores, strict=False):
        print(f"{name.decode()} {start:.0f} to {end:.0f} s: tags {np.flatnonzero(row > 0).tolist()}")
    score = average_precision_score(whole["labels"], scores)
    baseline = average_precision_score(whole["labels"], np.zeros_like(scores))
    print(f"Held-out mean average precision: {score:.3f} (the same score for every excerpt: {baseline:.3f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--channels-first", action="store_true", help="feed (batch, 1, bands, frames)")
    main(**vars(parser.parse_args()))
