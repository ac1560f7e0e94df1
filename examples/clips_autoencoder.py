"""A 3-D convolutional autoencoder in PyTorch, on (batch, width, height, channels, frames) clips from a generator.

The generator draws a coloured blob that drifts across the picture, and yields it as both x and y. With --videos,
the clips come from a folder of MP4 or other video files instead. Needs torch, and for videos plait's "video" extra.
"""

import argparse

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

import plait

SHAPE = WIDTH, HEIGHT, CHANNELS, FRAMES = 16, 16, 3, 8


def clips(seed):
    rng = np.random.default_rng(seed)
    x, y, _, t = np.ogrid[:WIDTH, :HEIGHT, :CHANNELS, :FRAMES]
    while True:
        (left, top), (dx, dy) = rng.uniform(4, 12, 2), rng.uniform(-0.6, 0.6, 2)
        clip = rng.uniform(0.2, 1, (CHANNELS, 1)) * np.exp(-((x - left - dx * t) ** 2 + (y - top - dy * t) ** 2) / 10)
        yield clip, clip


def batches(seed):
    signature = (plait.TensorSpec(SHAPE, np.float32),) * 2
    return plait.Dataset.from_generator(clips, args=[seed], output_signature=signature).batch(16)


def video_batches(files):
    steps = (
        plait.video.RandomClip(FRAMES),
        plait.image.RandomResizedCrop((HEIGHT, WIDTH), (0.5, 1)),
        plait.image.Normalize(0, 1),
    )
    videos = files.shuffle(seed=0).repeat().decode({"data": plait.io.VideoFeature()})
    # A batch of clips is (batch, frames, height, width, channels).
    return videos.augment(*steps, seed=0).batch(16).map(lambda batch: (batch["data"].transpose(0, 3, 2, 4, 1),) * 2)


class Autoencoder(nn.Sequential):
    """Its code has 256 numbers, for a clip's 6144."""

    def __init__(self):
        encoder = nn.Conv3d(CHANNELS, 16, 3, 2, 1), nn.LeakyReLU(), nn.Conv3d(16, 8, 3, 2, 1)
        decoder = nn.ConvTranspose3d(8, 16, 4, 2, 1), nn.LeakyReLU(), nn.ConvTranspose3d(16, CHANNELS, 2, 2)
        super().__init__(*encoder, *decoder)

    def forward(self, clips):
        # PyTorch wants the channels straight after the batch.
        return super().forward(clips.movedim(3, 1)).movedim(1, 3)


def main(quick=False, videos=None):
    if videos is None:
        train, test = batches(0), batches(1)
    else:
        train, test = map(video_batches, plait.FolderDataset(videos, ["data"]).split([0.8, 0.2], seed=0))
    torch.manual_seed(0)
    model = Autoencoder()
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)

    for step, (x, y) in enumerate(plait.to_torch(train.take(100 if quick else 2000).prefetch())):
        loss = mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.5f}")

    mean_clip = np.mean([x for x, _ in train.take(16)], (0, 1))
    test = test.take(8).at_epoch(0)
    score = np.mean([mse_loss(model(x), y).item() for x, y in plait.to_torch(test)])
    baseline = np.mean([(y - mean_clip) ** 2 for _, y in test])
    print(f"Held-out mean squared error: {score:.5f} (the mean training clip: {baseline:.5f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--videos", help="a folder of at least five videos")
    main(**vars(parser.parse_args()))
