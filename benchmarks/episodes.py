"""python benchmarks/episodes.py: the cost of a step in short and long episodes, and of resuming a mixture far on.

It also holds the peers of compare.py's `episodes` workload.
"""

import json
import statistics
import tempfile
import time

import numpy as np
import workloads
from workloads import AHEAD, BATCH, FRAME_SIDE, JOINTS, SEEN, files


def steps_in_memory():
    """As `by_hand.batches_of`. Every JPEG is held in memory, each step's windows are listed, and nothing is checked."""
    import simplejpeg
    from tfrecord import example_pb2
    from with_elements import in_memory

    seen, ahead = [], []
    window = lambda count, offsets: np.add.outer(range(count), offsets).clip(0, count - 1)
    for record in in_memory("robot"):
        episode = example_pb2.Example.FromString(record).features.feature
        jpegs, actions = list(episode["image"].bytes_list.value), np.float32(episode["action"].float_list.value)
        seen += [[jpegs[at] for at in own] for own in window(len(jpegs), SEEN)]
        ahead.append(actions.reshape(-1, JOINTS)[window(len(jpegs), AHEAD)])
    ahead = np.concatenate(ahead)

    def make(numbers):
        batch = np.empty((len(numbers), len(SEEN), FRAME_SIDE, FRAME_SIDE, 3), np.uint8)
        for number, row in zip(numbers, batch, strict=True):
            for data, place in zip(seen[number], row, strict=True):
                simplejpeg.decode_jpeg(data, "RGB", True, True, buffer=place)
        return batch, ahead[numbers]

    return len(seen), make


def tf_pipeline(name):
    """As Octo does it: the windows of each episode, `unbatch`, a large buffer of steps, and decoding after that."""
    import tensorflow as tf

    sequence, auto = tf.io.FixedLenSequenceFeature, tf.data.AUTOTUNE
    spec = {"image": sequence([], tf.string, True), "action": sequence([JOINTS], tf.float32, True)}

    def windows(record):
        episode = tf.io.parse_single_example(record, spec)
        count = tf.size(episode["image"])
        window = lambda offsets: tf.clip_by_value(tf.range(count)[:, None] + offsets, 0, count - 1)
        return tf.gather(episode["image"], window(SEEN)), tf.gather(episode["action"], window(AHEAD))

    def decoded(jpegs, actions):
        decode = lambda data: tf.io.decode_jpeg(data, 3, dct_method="INTEGER_FAST", fancy_upscaling=False)
        return tf.stack([decode(jpegs[at]) for at in range(len(SEEN))]), actions

    steps = tf.data.TFRecordDataset(files("robot"), buffer_size=1 << 22).repeat().map(windows, auto).unbatch()
    return steps.shuffle(20_000).map(decoded, auto, deterministic=False).batch(BATCH[name], True).prefetch(2)


def step_cost(total=10_000):
    """The same frames and actions, cut into episodes of either length."""
    from with_plait import EPISODE, unrolled

    import plait

    steps = plait.TFRecordDataset(files("robot")).parse(EPISODE).unroll(dict.fromkeys(EPISODE, 0))
    every = steps.batch(total)[0]
    with tempfile.TemporaryDirectory(dir=workloads.DATA) as folder:
        pipelines = {}
        for length in (50, 5000):
            with plait.io.TFRecordWriter(path := f"{folder}/{length}") as writer:
                for start in range(0, total, length):
                    episode = {key: every[key][start : start + length].ravel() for key in EPISODE}
                    writer.write(plait.io.serialize_example(episode))
            shuffled = unrolled(path).shuffle(seed=0).repeat()
            pipelines[length, "read"] = iter(shuffled.batch(256))
            pipelines[length, "read and decoded"] = iter(shuffled.decode({"image": plait.io.ImageFeature()}).batch(256))
        costs = {case: [] for case in pipelines}
        for _ in range(9):
            for case, batches in pipelines.items():
                start, count = time.process_time(), 0
                while (spent := time.process_time() - start) < 0.3:
                    count += len(next(batches)["action"])
                costs[case].append(spent / count)
        for (length, what), own in costs.items():
            print(f"A step of {length:,} in an episode, {what}: {statistics.median(own) * 1e6:.1f} µs of CPU")


def resuming():
    from positions import state_at
    from with_plait import unrolled

    import plait

    def mixture():
        sets = [unrolled(path).shuffle(seed=seed) for seed, path in enumerate(files("robot")[:3])]
        return plait.Dataset.mix(sets, [5, 3, 2]).decode({"image": plait.io.ImageFeature()}).batch(BATCH["episodes"])

    states = {step: state_at(step, mixture) for step in (1, 10**6)}
    times = {step: [] for step in states}
    for _ in range(51):
        for step, state in states.items():
            start = time.perf_counter()
            with iter(mixture()) as batches:
                batches.load_state_dict(json.loads(state))
                batch = next(batches)
            times[step].append(time.perf_counter() - start)
            if not np.array_equal(batch["action"], mixture().at_epoch(0)[step]["action"]):
                raise SystemExit("The resumed batch is wrong.")
    for step, own in times.items():
        print(
            f"Three sets mixed, from building to the batch after step {step:,}: {statistics.median(own) * 1e3:.1f} ms"
        )


if __name__ == "__main__":
    workloads.make()
    step_cost(), resuming()
