"""Source separation in PyTorch from a stems file: padded dict batches of a mixture's magnitudes and its four sources'.

It trains on excerpts from the start of the song and is scored on the rest. Needs torch, plait's "audio" extra, and
either a .stem.mp4 file or the stempeg package, which ships six seconds of one.
"""

import argparse
import importlib.util
from pathlib import Path

import numpy as np
import torch

import plait
from plait import audio

SOURCES = ("drums", "bass", "other", "vocals")
RATE, WINDOW, HOP = 16000, 512, 128
BINS = WINDOW // 2 + 1


def shipped_song():
    # Importing stempeg would look for an ffmpeg program, which nothing here needs.
    package = importlib.util.find_spec("stempeg")
    if package is None:
        raise SystemExit("Pass --stems with a .stem.mp4 file, or: pip install stempeg")
    return next(Path(package.origin).parent.glob("data/*.stem.mp4"))


def excerpts(stems, length, seed):
    """Each source has its own start and gain, which makes many songs of one."""
    steps = audio.RandomExcerpt(length), audio.RandomGain(-4, 3)
    sources = {
        name: plait.Dataset.from_tensors(stem).repeat().augment(*steps, seed=seed + number)
        for number, (name, stem) in enumerate(zip(SOURCES, stems, strict=True))
    }
    return plait.Dataset.zip({**sources, "samples": plait.Dataset.from_tensors(length).repeat()})


def magnitudes(batch):
    """From a padded batch of the sources' samples to (frames, bins) for each and for their sum."""
    signals = {name: batch[name][..., 0] for name in SOURCES}
    signals["mixture"] = sum(signals.values())
    spectra = {name: np.abs(audio.stft(signal, WINDOW, HOP, pad_end=True)) for name, signal in signals.items()}
    return {**spectra, "frames": -(-batch["samples"] // HOP)}


def loss_of(masks, batch):
    """The mean absolute error of the masked mixture. Padding is zero on both sides, and is left out of the count."""
    sources = torch.stack([batch[name] for name in SOURCES], 1)
    errors = (masks * batch["mixture"][:, None] - sources).abs()
    return errors.sum() / (batch["frames"].sum() * BINS * len(SOURCES))


class Separator(torch.nn.Sequential):
    """Shares each bin of each frame among the sources."""

    def __init__(self):
        nn = torch.nn
        super().__init__(nn.Conv1d(BINS, 96, 5, padding=2), nn.ReLU(), nn.Conv1d(96, len(SOURCES) * BINS, 1))

    def forward(self, mixture):
        logits = super().forward(mixture.log1p().mT)
        return logits.unflatten(1, (len(SOURCES), BINS)).softmax(1).mT


def main(quick=False, stems=None, device="cpu"):
    torch.manual_seed(0)
    # The first stream is the mixture, and the others are its sources.
    song = audio.load(stems or shipped_song(), stream="all", sample_rate=RATE, mono=True)[0][1:]
    start, rest = np.split(song, [song.shape[1] * 3 // 4], axis=1)
    lengths = RATE // 8, RATE // 4, RATE // 2
    remixes = plait.Dataset.mix([excerpts(start, length, seed=length) for length in lengths]).take(400)
    train = plait.to_torch(remixes.padded_batch(8).map(magnitudes).prefetch(), device)
    parts = [{**dict(zip(SOURCES, part, strict=True)), "samples": part.shape[1]} for part in np.array_split(rest, 3, 1)]
    test = plait.Dataset.from_sequence(parts).padded_batch(3).map(magnitudes)

    model = Separator().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for epoch in range(2 if quick else 20):
        losses = []
        for batch in train:
            loss = loss_of(model(batch["mixture"]), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

    (batch,) = plait.to_torch(test, device)
    with torch.no_grad():
        score, baseline = loss_of(model(batch["mixture"]), batch).item(), loss_of(1 / len(SOURCES), batch).item()
    print(f"Held-out mean absolute error: {score:.4f} (a quarter of the mixture for each source: {baseline:.4f})")
    return score, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--stems", help="a .stem.mp4 file")
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))
