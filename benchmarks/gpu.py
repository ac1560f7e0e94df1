"""python benchmarks/gpu.py: are `to_torch` and `to_jax` right on a GPU, and how long does a training step wait?

It makes its own data, and exits with 1 if a value on the device is wrong. `--device cpu` only tries the script out.
"""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

import plait
from plait import Dataset, FolderDataset, image
from plait.io import ImageFeature

CLASSES, WARM_UP = 8, 5
# Of the GPU's clock: about 10 ms, which is many times what a batch of the checks takes to make and copy.
PAUSE_CYCLES = 20_000_000


class Scale(NamedTuple):
    pictures: int
    batch: int
    side: int
    steps: int
    row_words: int


SCALES = {"cuda": Scale(1024, 256, 224, 50, 1 << 16), "cpu": Scale(16, 4, 32, 3, 1 << 10)}


def write_pictures(folder, count):
    """JPEGs of ImageNet's usual size, about 100 kB each."""
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 40, (375, 500, 3), np.uint8)
    for number in range(count):
        shapes = Image.fromarray(rng.integers(0, 216, (12, 16, 3), np.uint8)).resize((500, 375))
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.asarray(shapes) + np.roll(grain, number, 1)).save(path, quality=92)


def training_batches(folder, scale):
    return (
        FolderDataset(folder, ["data", "label"])
        .shuffle(seed=0)
        .repeat()
        .decode({"data": ImageFeature()})
        .augment(image.RandomResizedCrop(scale.side), image.RandomHorizontalFlip(), seed=0)
        .batch(scale.batch)
        .prefetch()
    )


def known_batches(scale):
    """A table, the rows of it that each batch must hold, and the batches, which are written to recycled buffers."""
    table = np.random.default_rng(0).integers(0, 2**31, (512, scale.row_words), np.int32)

    def batched(rows):
        return Dataset.from_tensor_slices(rows).shuffle(seed=0).repeat(6).batch(32).prefetch().at_epoch(0)

    order, batches = np.array(list(batched(np.arange(len(table))))), batched(table)
    print(f"{len(order)} batches pass through {len({batch.ctypes.data for batch in batches})} host buffers.\n")
    return table, order, batches


def report_values(cases, controls=()):
    """Prints the wrong batches of each case, and returns whether there were none. Controls should have some."""
    print("| case | wrong batches |\n|---|--:|")
    for name, wrong in [*cases, *((f"control, to fail: {name}", wrong) for name, wrong in controls)]:
        print(f"| {name} | {wrong} |")
    return not any(wrong for _, wrong in cases)


def report_waits(models, feeds, finish, steps):
    """A step's wait is what it takes beyond the same step on a batch that stays on the device: the first feed."""
    print("\n| model | batches from | ms a step | waits, ms | in next(), ms |\n|---|---|--:|--:|--:|")
    for model, step in models:
        unfed = None
        for name, feed in feeds.items():
            batches, blocked = iter(feed()), 0.0
            for _ in range(WARM_UP):
                result = step(next(batches))
            finish(result)
            began = time.perf_counter()
            for _ in range(steps):
                asked = time.perf_counter()
                batch = next(batches)
                blocked += time.perf_counter() - asked
                # A loop that logs its loss stays one step ahead of the device, and no more.
                previous, result = result, step(batch)
                finish(previous)
            finish(result)
            each = (time.perf_counter() - began) / steps * 1e3
            unfed = unfed or each
            print(f"| {model} | {name} | {each:.2f} | {each - unfed:.2f} | {blocked / steps * 1e3:.2f} |", flush=True)


def check_torch(torch, device, scale):
    table, order, batches = known_batches(scale)
    table, order = torch.from_numpy(table).to(device), torch.from_numpy(order).to(device)

    def wrong(before=lambda: None):
        # Nothing here waits for the device, so the host runs ahead and frees each batch before it has been read.
        flags = []
        for rows, batch in zip(order, plait.to_torch(batches, device), strict=True):
            assert batch.device == table.device
            before()
            flags.append((batch != table[rows]).any())
        return int(torch.stack(flags).sum())

    if device == "cpu":
        return report_values([("read at once", wrong())])

    copies, copy = [], torch.Tensor.to

    def pause():
        torch.cuda._sleep(PAUSE_CYCLES)

    def late_copy(tensor, *arguments, **options):
        copies.append(tensor.is_pinned() and torch.cuda.current_stream() != torch.cuda.default_stream())
        pause()
        return copy(tensor, *arguments, **options)

    def wrong_when_late():
        with mock.patch.object(torch.Tensor, "to", late_copy):
            return wrong()

    cases = [("read at once", wrong()), ("read late, behind other work", wrong(pause))]
    with torch.cuda.stream(torch.cuda.Stream()):
        cases.append(("read late, on the caller's own stream", wrong(pause)))
    cases.append(("copied late, while host buffers are used again", wrong_when_late()))
    cases.append(("not copied from pinned memory on a side stream", len(order) - sum(copies)))
    with mock.patch.object(torch.cuda.Stream, "wait_event", lambda *_: None):
        controls = [("copied late, with no wait_event", wrong_when_late())]
    torch.cuda.synchronize()
    with mock.patch.object(torch.Tensor, "record_stream", lambda *_: None):
        controls.append(("read late, with no record_stream", wrong(pause)))
    return report_values(cases, controls)


def run_torch(device, folder, scale):
    import torch
    import torchvision

    print(f"\n## PyTorch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}\n")
    right, ds = check_torch(torch, device, scale), training_batches(folder, scale)

    def trainer(name):
        model = torchvision.models.get_model(name, num_classes=CLASSES).to(device, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)

        def step(batch):
            with torch.autocast("cuda", torch.bfloat16) if device == "cuda" else contextlib.nullcontext():
                scores = model(batch["data"].permute(0, 3, 1, 2) / 255)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores.float(), batch["label"]).backward()
            optimizer.step()
            return torch.cuda.current_stream().record_event() if device == "cuda" else None

        return name, step

    def by_hand(batch):
        return {key: torch.from_numpy(leaf).to(device) for key, leaf in batch.items()}

    feeds = {
        "the device": lambda: itertools.repeat(by_hand(next(iter(ds)))),
        "to_torch": lambda: plait.to_torch(ds.at_epoch(0), device),
        "NumPy, then .to(device)": lambda: map(by_hand, ds),
    }
    names = ["resnet50", "resnet18"] if device == "cuda" else ["resnet18"]
    report_waits(map(trainer, names), feeds, lambda event: event and event.synchronize(), scale.steps)
    return right


def check_jax(jax, device, scale):
    table, order, batches = known_batches(scale)
    table, square = jax.device_put(table, device), jax.device_put(np.eye(scale.row_words // 16, dtype="f"), device)
    differs = jax.jit(lambda table, rows, batch, _: (batch != table[rows]).any(), keep_unused=True)
    work = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: y @ x, x))

    def wrong(feed, before=lambda: 0):
        flags = []
        for rows, batch in zip(order, feed, strict=True):
            assert batch.devices() == {device}
            flags.append(differs(table, rows, batch, before()))
        return sum(map(bool, flags))

    cases = [
        ("read at once", wrong(plait.to_jax(batches, device))),
        ("read late, behind other work", wrong(plait.to_jax(batches, device), lambda: work(square))),
        ("read after all host buffers were used again", wrong(list(plait.to_jax(batches, device)))),
    ]
    return report_values(cases, [("another order", wrong(list(plait.to_jax(batches, device))[::-1]))])


def run_jax(kind, folder, scale):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    device = jax.devices(kind)[0]
    print(f"\n## JAX {jax.__version__} on {device.device_kind}\n")
    right, ds = check_jax(jax, device, scale), training_batches(folder, scale)
    width, rng = 4 * scale.batch, np.random.default_rng(0)
    shapes = [(16 * 16 * 3, width), (12, width, 4 * width), (12, 4 * width, width), (width, CLASSES)]
    weights = jax.device_put([rng.standard_normal(shape, "f") * 0.01 for shape in shapes], device)

    def loss(weights, batch):
        first, ups, downs, last = (part.astype("bfloat16") for part in weights)
        count = scale.side // 16
        patches = batch["data"].reshape(-1, count, 16, count, 16, 3).swapaxes(2, 3).reshape(-1, count**2, len(first))
        x = (patches.astype("bfloat16") / 255) @ first
        x, _ = jax.lax.scan(lambda x, layer: (x + jax.nn.relu(x @ layer[0]) @ layer[1], None), x, (ups, downs))
        scores = jax.nn.log_softmax((x.mean(1) @ last).astype("float32"))
        return -(scores * jax.nn.one_hot(batch["label"], CLASSES)).sum(1).mean()

    @jax.jit
    def update(weights, batch):
        value, slopes = jax.value_and_grad(loss)(weights, batch)
        return [part - 1e-3 * slope for part, slope in zip(weights, slopes, strict=True)], value

    def step(batch):
        weights[:], value = update(weights, batch)
        return value

    feeds = {
        "the device": lambda: itertools.repeat(jax.device_put(next(iter(ds)), device)),
        "to_jax": lambda: plait.to_jax(ds, device),
        "NumPy, then device_put": lambda: (jax.device_put(batch, device) for batch in ds),
    }
    report_waits([("12 dense blocks on patches", step)], feeds, jax.block_until_ready, scale.steps)
    return right


def main():
    runs = {"torch": run_torch, "jax": run_jax}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=SCALES, default="cuda")
    parser.add_argument("--only", choices=runs, help="run one framework")
    options = parser.parse_args()
    if not options.only:
        # Each framework has a process, and so the device, to itself.
        command = [sys.executable, __file__, "--device", options.device, "--only"]
        return max(subprocess.run([*command, name]).returncode != 0 for name in runs)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PLAIT_CACHE_DIR"] = f"{scratch}/cache"
        folder, scale = Path(scratch, "pictures"), SCALES[options.device]
        folder.mkdir()
        write_pictures(folder, scale.pictures)
        return int(not runs[options.only](options.device, folder, scale))


if __name__ == "__main__":
    sys.exit(main())
