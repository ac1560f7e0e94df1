"""A tiny policy in NumPy that learns from recorded episodes to follow a drifting target. Needs Pillow.

It sees two frames and predicts four actions. Kill it at any time: with the same folder it goes on, to the same weights.
"""

import argparse
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

import plait
from plait.io import FixedLenSequenceFeature, ImageFeature, TFRecordWriter, VarLenFeature, serialize_example

SIDE, CHUNK, BATCH = 16, 4, 64
# Each set of episodes has a weight in the mixture, and a speed at which its targets drift.
SETS = {"still": (0.2, 0.0), "slow": (0.5, 0.02), "fast": (0.3, 0.04)}


def camera(hand, target):
    """The hand is a red spot, and the target a green one."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, SIDE)] * 2), -1)
    red, green = (np.exp(-4 * np.sum((grid - spot) ** 2, -1)) for spot in (hand, target))
    Image.fromarray(np.uint8(255 * np.dstack([red, green, 0 * red]))).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    return jpeg.getvalue()


def record(path, drift, rng):
    """An expert's episodes, one in each record. Its hand is jostled, so that it shows how to recover."""
    with TFRecordWriter(path) as writer:
        for _ in range(60):
            (hand, target), velocity = rng.uniform(-0.8, 0.8, (2, 2)), rng.uniform(-drift, drift, 2)
            frames, actions = [], []
            for _ in range(rng.integers(6, 14)):
                frames.append(camera(hand, target))
                actions.append(0.3 * (target - hand) + velocity)
                hand, target = hand + actions[-1] + rng.normal(0, 0.1, 2), target + velocity
            writer.write(serialize_example({"image": frames, "action": np.ravel(actions)}))


def batches_from(folder):
    spec = {"image": VarLenFeature(bytes), "action": FixedLenSequenceFeature((2,), np.float32, allow_missing=True)}
    windows = {"image": [-1, 0], "action": range(CHUNK)}
    steps = [plait.TFRecordDataset(folder / name).parse(spec).unroll(windows).shuffle(seed=0) for name in SETS]
    mixed = plait.Dataset.mix(steps, [weight for weight, _ in SETS.values()])
    return mixed.decode({"image": ImageFeature()}).batch(BATCH).prefetch()


def policy(weights, frames):
    pixels = frames.reshape(len(frames), -1) / np.float32(255)
    hidden = np.maximum(pixels @ weights["first"], 0)
    return (hidden @ weights["second"]).reshape(-1, CHUNK, 2), hidden, pixels


def learn(weights, batch):
    """One step down the squared error. Actions past the end of an episode do not count."""
    actions, hidden, pixels = policy(weights, batch["image"])
    errors = ((actions - batch["action"]) * batch["in_episode"]["action"][..., None]).reshape(BATCH, -1)
    weights["first"] -= 0.1 / BATCH * pixels.T @ (errors @ weights["second"].T * (hidden > 0))
    weights["second"] -= 0.1 / BATCH * hidden.T @ errors
    return np.mean(errors**2)


def distance_left(weights, rng):
    """From the hand to the target, after the policy has steered for ten steps of a new episode."""
    (hand, target), velocity = rng.uniform(-0.8, 0.8, (2, 2)), rng.uniform(-0.02, 0.02, 2)
    frames = [plait.image.decode(camera(hand, target))] * 2
    for _ in range(10):
        hand, target = hand + policy(weights, np.array([frames[-2:]]))[0][0, 0], target + velocity
        frames.append(plait.image.decode(camera(hand, target)))
    return np.linalg.norm(hand - target)


def main(folder, quick=False):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    for seed, (name, (_, drift)) in enumerate(SETS.items()):
        if not (folder / name).exists():
            record(folder / name, drift, np.random.default_rng(seed))

    rng = np.random.default_rng(0)
    weights = {"first": rng.normal(0, 0.03, (2 * SIDE * SIDE * 3, 32)), "second": rng.normal(0, 0.1, (32, 2 * CHUNK))}
    weights, done = {name: np.float32(values) for name, values in weights.items()}, 0
    untrained = np.mean([distance_left(weights, np.random.default_rng(100 + trial)) for trial in range(20)])

    with iter(batches_from(folder)) as batches:
        if (checkpoint := folder / "checkpoint.npz").exists():
            with np.load(checkpoint) as saved:
                weights, done = {name: saved[name] for name in weights}, int(saved["step"])
                batches.load_state_dict(json.loads(saved["data"].item()))
            print(f"Resuming after step {done}")
        for step in range(done + 1, (300 if quick else 5000) + 1):
            loss = learn(weights, next(batches))
            if step % 100 == 0:
                # The weights and the place in the data go into one file, which appears whole or not at all.
                np.savez(folder / "next.npz", **weights, step=step, data=json.dumps(batches.state_dict()))
                (folder / "next.npz").replace(checkpoint)
                print(f"step {step}: loss {loss:.4f}", flush=True)

    trained = np.mean([distance_left(weights, np.random.default_rng(100 + trial)) for trial in range(20)])
    print(f"Distance left to the target in new episodes: {trained:.3f} (untrained: {untrained:.3f})")
    return trained, untrained


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the episodes and the checkpoint")
    parser.add_argument("--quick", action="store_true", help="train briefly")
    main(**vars(parser.parse_args()))
