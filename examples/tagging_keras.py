"""Multi-label sound tagging in Keras, from WAV files to log-mel spectrograms, with mixup of two sets.

The file makes its data: noisy sounds in which each of 20 classes is a harmonic tone of its own pitch and rhythm.
It runs on any Keras 3 back end. Needs keras and scikit-learn.
"""

import argparse
import tempfile
import wave

import keras
import numpy as np
from sklearn.metrics import average_precision_score

import plait
from plait import audio
from plait.io import AudioFeature, LabelsFeature

CLASSES, RATE, BANDS, FRAMES, HOP = 20, 8000, 32, 24, 128
EXCERPT = audio.RandomExcerpt((FRAMES - 1) * HOP)
MEL = audio.LogMel(RATE, 256, HOP, BANDS, norm=None, eps=1)


def write(folder, name, count, noise, rng):
    """Writes the sounds, and returns the table of their file names and labels."""
    seconds, table = np.arange(RATE // 2) / RATE, {"filename": [], "labels": []}
    for number in range(count):
        labels = np.sort(rng.choice(CLASSES, rng.integers(1, 4), replace=False))
        samples = rng.normal(0, noise, len(seconds))
        for label in labels:
            phase = 2 * np.pi * 250 * 1.23 ** (label // 2 + rng.normal(0, 0.1)) * seconds
            rhythm = 1 + np.sin((25, 80)[label % 2] * seconds + rng.uniform(0, 7))
            samples += 0.06 * (np.sin(phase) + 0.6 * np.sin(2 * phase)) * rhythm
        table["filename"].append(f"{name}-{number}.wav")
        table["labels"].append("#".join(map(str, labels)).encode())
        with wave.open(f"{folder}/{table['filename'][-1]}", "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return table


def read(folder, table):
    sounds = plait.Dataset.from_tensor_slices({**table, "data": table["filename"]}).read_files("data", root=folder)
    return sounds.decode(
        {"data": AudioFeature(sample_rate=RATE, mono=True), "labels": LabelsFeature(range(CLASSES), sep="#")}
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
        return np.expand_dims(batch["data"], 1 if channels_first else 3), batch["labels"]

    with tempfile.TemporaryDirectory() as folder:
        sets = ("train", 1000, 0.1), ("extra", 2500, 0.15), ("test", 400, 0.1)
        train, extra, test = (read(folder, write(folder, *settings, rng)) for settings in sets)
        steps = EXCERPT, audio.RandomGain(-3, 3), MEL, audio.SpecAugment(2, 3)
        train, extra = train.shuffle(seed=0).augment(*steps, seed=1), extra.shuffle(seed=2).augment(*steps, seed=3)
        mixed = train.mixup(extra, alpha=0.4, seed=4).batch(50).map(to_pair).prefetch()

        model = tagger(channels_first)
        model.compile(keras.optimizers.Adam(5e-3), keras.losses.BinaryCrossentropy(from_logits=True))
        model.fit(plait.to_keras(mixed), epochs=8 if quick else 100, verbose=2)

        # Evaluation keeps each sound's file name beside its scores.
        test = test.augment(EXCERPT, MEL, seed=5).at_epoch(0)
        scores = model.predict(plait.to_keras(test.batch(100).map(to_pair)), verbose=0)
        whole = test.batch(len(test))[0]

    for name, row in zip(whole["filename"][:3], scores, strict=False):
        print(f"{name}: tags {np.flatnonzero(row > 0).tolist()}")
    score = average_precision_score(whole["labels"], scores)
    baseline = average_precision_score(whole["labels"], np.zeros_like(scores))
    print(f"Held-out mean average precision: {score:.3f} (the same score for every sound: {baseline:.3f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--channels-first", action="store_true", help="feed (batch, 1, bands, frames)")
    main(**vars(parser.parse_args()))
