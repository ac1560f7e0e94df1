"""Semi-supervised segmentation in TensorFlow: a few labelled pictures lead unpaired pictures and unpaired masks.

On each unlabelled picture, the segmenter's sure guesses for a weak view are the targets for a strong one, and a
discriminator that learns what real masks look like judges them. The file makes its data: folders of JPEG pictures of a
bright disc and a striped box in noise, and of PNG masks. Needs tensorflow and plait's "image" extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import plait
from plait import image
from plait.io import ImageFeature, MaskFeature

SIDE, CLASSES, IGNORED = 32, 3, 255
FEATURES = {"image": ImageFeature(), "mask": MaskFeature()}
ENDINGS = {"image": "jpg", "mask": "png"}
GEOMETRY = (
    image.RandomScale(0.7, 1.3),
    image.RandomCrop(24, pad_if_needed=True, mask_fill=IGNORED),
    image.RandomHorizontalFlip(),
)
NORMALIZE = image.Normalize(0.5, 0.25)
VIEWS = {
    "weak": [NORMALIZE],
    "strong": [image.ColorJitter(0.2, 0.3, 0.5, 0.2), image.GaussianBlur(3, (0.1, 0.6)), NORMALIZE],
}


def scene(rng):
    y, x = np.ogrid[:SIDE, :SIDE]
    (a, b, c, d), mask = rng.uniform(6, SIDE - 6, 4), np.zeros((SIDE, SIDE), np.uint8)
    mask[np.hypot(x - a, y - b) < rng.uniform(4, 8)] = 1
    mask[np.maximum(abs(x - c), abs(y - d)) < rng.uniform(4, 7)] = 2
    shade = np.choose(mask, [0, 80, 60 * np.sin(y * 2)]) + rng.normal(0, 20, mask.shape)
    return {"image": (shade[..., None] + rng.uniform(70, 130, 3)).clip(0, 255).astype(np.uint8), "mask": mask}


def write(folder, count, rng, *keys):
    """Scenes with only these parts, each part in a sub-folder."""
    for key in keys:
        (folder / key).mkdir(parents=True)
    for number in range(count):
        arrays = scene(rng)
        for key in keys:
            Image.fromarray(arrays[key]).save(folder / key / f"{number:04}.{ENDINGS[key]}")
    return folder


def read(folder):
    """Files of one name in the sub-folders are one scene."""
    paths = {part.name: sorted(map(str, part.iterdir())) for part in sorted(folder.iterdir())}
    return plait.Dataset.from_tensor_slices(paths).read_files([*paths]).decode({key: FEATURES[key] for key in paths})


def cross_entropy(logits, truth):
    """One-hot rows of zeros leave out the pixels that are ignored."""
    return -tf.reduce_mean(tf.reduce_sum(tf.one_hot(truth, CLASSES) * tf.nn.log_softmax(logits), -1))


def network(channels, outputs, stride):
    hidden = [tf.keras.layers.Conv2D(12, 3, stride, "same", activation="leaky_relu") for _ in range(3)]
    return tf.keras.Sequential([tf.keras.Input((None, None, channels)), *hidden, tf.keras.layers.Conv2D(outputs, 1)])


def mean_iou(found, truth):
    return np.mean([np.sum((found == k) & (truth == k)) / np.sum((found == k) | (truth == k)) for k in range(CLASSES)])


def main(quick=False):
    tf.keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    segmenter, judge = network(3, CLASSES, 1), network(CLASSES, 1, 2)
    optimizers = {segmenter: tf.keras.optimizers.Adam(5e-3), judge: tf.keras.optimizers.Adam(1e-3)}

    @tf.function
    def run_epoch(steps):
        total = 0.0
        for labelled, views, masks in steps:
            with tf.GradientTape() as tape:
                loss = cross_entropy(segmenter(labelled["image"]), labelled["mask"])
                guesses = tf.nn.softmax(segmenter(views["weak"]["image"]))
                sure = tf.where(tf.reduce_max(guesses, -1) > 0.95, tf.argmax(guesses, -1), IGNORED)
                unlike = cross_entropy(segmenter(views["strong"]["image"]), sure)
                whole = loss + 0.2 * unlike + 0.01 * tf.reduce_mean((judge(guesses) - 1) ** 2)
            optimizers[segmenter].apply(tape.gradient(whole, segmenter.trainable_weights))
            with tf.GradientTape() as tape:
                real = tf.one_hot(masks["mask"], CLASSES)
                fooled = tf.reduce_mean((judge(real) - 1) ** 2) + tf.reduce_mean(judge(guesses) ** 2)
            optimizers[judge].apply(tape.gradient(fooled, judge.trainable_weights))
            total += loss
        return total / tf.cast(steps.cardinality(), tf.float32)

    for model, optimizer in optimizers.items():
        optimizer.build(model.trainable_weights)
    with tempfile.TemporaryDirectory() as root:
        labelled = read(write(Path(root, "labelled"), 64, rng, "image", "mask")).shuffle(seed=0)
        images = read(write(Path(root, "images"), 500, rng, "image")).shuffle(seed=1)
        masks = read(write(Path(root, "masks"), 300, rng, "mask")).shuffle(seed=2)
        # The labelled set defines the epoch. The others carry on where they stopped, so all of each is seen.
        steps = plait.Dataset.zip(
            labelled.augment(*GEOMETRY, NORMALIZE, masks="mask", seed=3),
            images.augment(*GEOMETRY, views=VIEWS, seed=4),
            masks.augment(*GEOMETRY, keys=(), masks="mask", seed=5),
            lead=0,
        )
        steps = plait.to_tensorflow(steps.batch(8).prefetch())
        for epoch in range(12 if quick else 60):
            loss = run_epoch(steps)
            if epoch % 10 == 0:
                print(f"epoch {epoch}: loss {loss:.4f}")
        test = read(write(Path(root, "test"), 100, rng, "image", "mask"))
        (test,) = test.augment(NORMALIZE, masks="mask").batch(100)

    score, baseline = mean_iou(np.argmax(segmenter(test["image"]), -1), test["mask"]), mean_iou(0, test["mask"])
    print(f"Held-out mean intersection over union: {score:.3f} (all background: {baseline:.3f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    main(**vars(parser.parse_args()))
