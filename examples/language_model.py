"""A tiny transformer in PyTorch that predicts the next byte, trained on a mixture of two packed corpora.

One is Python's own code, in a file of tokens. The other is its help texts, which are tokenised on the fly. With
--folder, a run that is killed goes on from its last checkpoint. Needs torch and pyarrow.
"""

import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import plait

LENGTH, WIDTH, HEADS, END = 64, 64, 4, 256


def tokenise(text):
    return np.array([*text.encode(), END], np.int32)


def write_corpora(folder):
    """Each paragraph is a document. Returns the tokens of those that are held out."""
    library = Path(argparse.__file__).parent
    code = [part for path in sorted(library.glob("[a-c]*.py")) for part in path.read_text("utf-8").split("\n\n")]
    prose = list(dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n")))
    held_out = code[::20] + prose[::20]
    del code[::20], prose[::20]
    np.save(folder / "code.npy", np.concatenate(list(map(tokenise, code))).astype(np.uint16))
    (folder / "prose.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in prose))
    return list(map(tokenise, held_out))


def training_batches(folder):
    code = plait.TokenDataset(folder / "code.npy", eos=END).pack(LENGTH, split=True).shuffle(seed=0)
    texts = plait.JSONLinesDataset(folder / "prose.jsonl").shuffle(seed=1)
    prose = texts.map(lambda row: tokenise(row["text"])).pack(LENGTH, split=True)
    return plait.Dataset.mix({"code": code, "prose": prose}, {"code": 0.6, "prose": 0.4}).batch(16).prefetch()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.position = nn.Embedding(END + 1, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, END + 1)

    def forward(self, tokens, segment_ids, position_ids):
        """The loss of each token that follows another of its own segment, given only those before it there."""
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        hidden = self.layer(self.token(tokens) + self.position(position_ids), ~visible.repeat_interleave(HEADS, 0))
        follows = position_ids[:, 1:] > 0
        return functional.cross_entropy(
            self.head(hidden[:, :-1][follows]), tokens[:, 1:][follows].long(), reduction="none"
        )


def train(folder, steps):
    torch.manual_seed(0)
    model, done, checkpoint = Model(), 0, folder / "checkpoint.pt"
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    parts = {"model": model, "optimizer": optimizer, "data": plait.to_torch(training_batches(folder))}
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        print(f"Resuming after step {(done := saved['step'])}")

    for step, batch in zip(range(done + 1, steps + 1), parts["data"], strict=False):
        optimizer.zero_grad()
        (loss := model(**batch).mean()).backward()
        optimizer.step()
        if step % 50 == 0:
            # One file holds the model and the place in the data, and is replaced in one step.
            torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, folder / "new.pt")
            os.replace(folder / "new.pt", checkpoint)
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model


def main(quick=False, folder=None):
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).mkdir(parents=True, exist_ok=True)
        held_out = write_corpora(folder)
        model = train(folder, 150 if quick else 3000)

    batches = plait.to_torch(plait.Dataset.from_sequence(held_out).pack(LENGTH, split=True).batch(64))
    with torch.no_grad():
        loss = torch.cat([model(**batch) for batch in batches]).mean().item()
    tokens = np.concatenate(held_out)
    baseline = -np.log(np.bincount(tokens)[tokens] / len(tokens)).mean()
    print(f"Held-out loss: {loss:.3f} nats a byte (from the bytes' frequencies alone: {baseline:.3f})")
    return loss, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--folder", help="keep the corpora and the checkpoint here")
    main(**vars(parser.parse_args()))
