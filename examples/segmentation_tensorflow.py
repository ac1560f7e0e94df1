"""Semi-supervised segmentation in TensorFlow: a few labelled pictures lead unpaired pictures and unpaired masks.

A discriminator learns what real masks look like, and judges the segmenter on the unlabelled pictures. The file makes
its data: JPEG pictures of a bright disc and a striped box in noise, and PNG masks. Needs tensorflow and plait's
"image" extra.
"""

import argparse
import io
import tempfile

import numpy as np
import tensorflow as tf
from PIL import Image

import plait
from plait.io import ImageFeature, MaskFeature, TFRecordWriter, serialize_example

SIDE, CROP, CLASSES = 32, (24, 24), 3
FEATURES = {"image": ImageFeature((SIDE, SIDE)), "mask": MaskFeature((SIDE, SIDE))}


def scene(rng):
    y, x = np.ogrid[:SIDE, :SIDE]
    (a, b, c, d), mask = rng.uniform(6, SIDE - 6, 4), np.zeros((SIDE, SIDE), np.uint8)
    mask[np.hypot(x - a, y - b) < rng.uniform(4, 8)] = 1
    mask[np.maximum(abs(x - c), abs(y - d)) < rng.uniform(4, 7)] = 2
    shade = np.choose(mask, [0, 80, 60 * np.sin(y * 2)]) + rng.normal(0, 20, mask.shape)
    return {"image": (shade[..., None] + rng.uniform(70, 130, 3)).clip(0, 255).astype(np.uint8), "mask": mask}


def encode(array):
    Image.fromarray(array).save(buffer := io.BytesIO(), "JPEG" if array.ndim == 3 else "PNG")
    return buffer.getvalue()


def records(path, count, rng, *keys):
    """Writes scenes with only these features, and reads them back."""
    with TFRecordWriter(path) as writer:
        for arrays in (scene(rng) for _ in range(count)):
            writer.write(serialize_example({key: encode(arrays[key]) for key in keys}))
    return plait.TFRecordDataset(path).parse({key: FEATURES[key] for key in keys})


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

    def segment(images):
        return segmenter(tf.cast(images, tf.float32) / 64 - 2)

    @tf.function
    def run_epoch(steps):
        total = 0.0
        for labelled, images, masks in steps:
            with tf.GradientTape() as tape:
                truth, logits = tf.cast(labelled["mask"], tf.int32), segment(labelled["image"])
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(truth, logits))
            supervised = tape.gradient(loss, segmenter.trainable_weights)
            with tf.GradientTape() as tape:
                guesses = tf.nn.softmax(segment(images["image"]))
                unreal = 0.01 * tf.reduce_mean((judge(guesses) - 1) ** 2)
            adversarial = tape.gradient(unreal, segmenter.trainable_weights)
            with tf.GradientTape() as tape:
                real = tf.one_hot(masks["mask"], CLASSES)
                fooled = tf.reduce_mean((judge(real) - 1) ** 2) + tf.reduce_mean(judge(guesses) ** 2)
            optimizers[judge].apply(tape.gradient(fooled, judge.trainable_weights))
            optimizers[segmenter].apply(tf.nest.map_structure(tf.add, supervised, adversarial))
            total += loss
        return total / tf.cast(steps.cardinality(), tf.float32)

    for model, optimizer in optimizers.items():
        optimizer.build(model.trainable_weights)
    with tempfile.TemporaryDirectory() as folder:
        labelled = records(f"{folder}/labelled", 64, rng, "image", "mask").shuffle(seed=0)
        images = records(f"{folder}/images", 500, rng, "image").shuffle(seed=1)
        masks = records(f"{folder}/masks", 300, rng, "mask").shuffle(seed=2)
        # The labelled set defines the epoch. The others carry on where they stopped, so all of each is seen.
        steps = plait.Dataset.zip(
            labelled.random_crop(CROP, keys="image", masks="mask", flip=True, seed=3),
            images.random_crop(CROP, keys="image", flip=True, seed=4),
            masks.random_crop(CROP, keys=(), masks="mask", flip=True, seed=5),
            lead=0,
        )
        steps = plait.to_tensorflow(steps.batch(8).prefetch())
        for epoch in range(8 if quick else 60):
            loss = run_epoch(steps)
            if epoch % 10 == 0:
                print(f"epoch {epoch}: loss {loss:.4f}")
        test = records(f"{folder}/test", 100, rng, "image", "mask").batch(100)[0]

    score, baseline = mean_iou(np.argmax(segment(test["image"]), -1), test["mask"]), mean_iou(0, test["mask"])
    print(f"Held-out mean intersection over union: {score:.3f} (all background: {baseline:.3f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    main(**vars(parser.parse_args()))
