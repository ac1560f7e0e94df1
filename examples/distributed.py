"""Data-parallel training that can be killed, and restarted with any number of processes.

    torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=29500 examples/distributed.py run/

Run it again, with another --nproc-per-node or with plain `python`, and it carries on with the next global batch.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from plait import Dataset


def global_batches():
    """The same on every rank. The last batch of an epoch has a single row, fewer than there are ranks."""
    features = np.random.default_rng(0).normal(size=(385, 8)).astype(np.float32)
    rows = {"id": np.arange(len(features)), "x": features, "y": (features[:, :2].sum(1) > 0).astype(np.int64)}

    def jitter(row, rng):
        return {**row, "x": row["x"] + rng.normal(0, 0.05, 8).astype(np.float32)}

    return Dataset.from_tensor_slices(rows).shuffle(seed=0).random_map(jitter, seed=1).batch(32)


def save(checkpoint, path):
    """Replaces the file in one step, so that a kill leaves the old checkpoint or the new one."""
    torch.save(checkpoint, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def train(folder, epochs, world, rank, on_step):
    torch.manual_seed(0)
    network = torch.nn.Linear(8, 2)
    model = DistributedDataParallel(network) if world > 1 else network
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    ds = global_batches().distribute(world, rank).prefetch()

    path, first, step, state = folder / "checkpoint.pt", 0, 0, None
    if path.exists():
        saved = torch.load(path)
        network.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first, step, state = saved["epoch"], saved["step"], saved["data"]

    for epoch in range(first, epochs):
        batches = iter(ds.at_epoch(epoch))
        if state and epoch == first:
            batches.load_state_dict(state)
        for batch in batches:
            on_step(step, batch)
            loss = torch.nn.functional.cross_entropy(model(torch.from_numpy(batch["x"])), torch.from_numpy(batch["y"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            # The state describes global batches, so rank 0's serves every rank.
            if rank == 0 and step % 5 == 0:
                weights = {"model": network.state_dict(), "optimizer": optimizer.state_dict()}
                save({**weights, "epoch": epoch, "step": step, "data": batches.state_dict()}, path)
                print(json.dumps({"epoch": epoch, "step": step, "loss": round(loss.item(), 4)}), flush=True)


def main(on_step=lambda step, batch: None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    world, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    if world > 1:
        dist.init_process_group("gloo")
    train(options.folder, options.epochs, world, rank, on_step)
    if world > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
