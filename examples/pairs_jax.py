"""A pair verifier in JAX, trained and scored on all pairs of two record files: do two pictures show the same digit?

Needs jax, and scikit-learn for its handwritten digits.
"""

import argparse
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import plait
from plait.io import TFRecordWriter, serialize_example


def all_pairs(stem, images, digits):
    """Writes the pictures to two files, and pairs each record of one with each of the other."""
    for side in range(2):
        with TFRecordWriter(f"{stem}-{side}") as writer:
            for image, digit in zip(images[side::2], digits[side::2], strict=True):
                writer.write(serialize_example({"image": image, "digit": digit}))
    return plait.Dataset.product(*(plait.TFRecordDataset(f"{stem}-{side}").parse() for side in range(2)))


def likeness(weights, a, b):
    """The logit of "the same digit", from the distance between two embeddings."""
    first, second = (jax.nn.relu(side["image"] @ weights["hidden"]) @ weights["out"] for side in (a, b))
    return weights["margin"] - jnp.sum((first - second) ** 2, -1)


@jax.jit
def step(weights, velocity, a, b):
    def loss(weights):
        return jnp.mean(jax.nn.softplus(jnp.where(a["digit"] == b["digit"], -1, 1) * likeness(weights, a, b)))

    value, gradient = jax.value_and_grad(loss)(weights)
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
    return jax.tree.map(lambda w, v: w - 0.05 * v, weights, velocity), velocity, value


def main(quick=False):
    rng = np.random.default_rng(0)
    images, digits = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    weights = {"hidden": rng.normal(0, 0.15, (64, 128)), "out": rng.normal(0, 0.05, (128, 16)), "margin": 1.0}
    weights = jax.tree.map(jnp.float32, weights)
    velocity = jax.tree.map(jnp.zeros_like, weights)

    with tempfile.TemporaryDirectory() as folder:
        train = all_pairs(f"{folder}/train", images[:1400], digits[:1400])
        test = all_pairs(f"{folder}/test", images[1400:], digits[1400:])
        print(f"{len(train):,} pairs to train on, and {len(test):,} of other pictures to score")

        batches = train.shuffle(seed=0).batch(500).take(300 if quick else -1)
        for epoch in range(1 if quick else 6):
            losses = []
            for a, b in plait.to_jax(batches):
                weights, velocity, loss = step(weights, velocity, a, b)
                losses.append(loss)
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

        columns = [
            (a["digit"] == b["digit"], likeness(weights, a, b), -jnp.sum((a["image"] - b["image"]) ** 2, -1))
            for a, b in plait.to_jax(test.batch(len(test) // 2))
        ]

    same, learned, pixels = map(np.concatenate, zip(*columns, strict=True))
    score, baseline = roc_auc_score(same, learned), roc_auc_score(same, pixels)
    print(f"Held-out area under the ROC curve: {score:.3f} (distance between pixels: {baseline:.3f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    main(**vars(parser.parse_args()))
