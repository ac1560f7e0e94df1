"""Lightning starts the second rank itself. Accelerate and the Hugging Face Trainer then use the same two."""

import importlib.util
import os
import sys

import numpy as np
import pytest
from servers import free_ports
from two_ranks import TwoRanks, no_warning, recipe

import plait
from plait import Dataset
from plait._core.system import threads

pytestmark = pytest.mark.heavy
on_both = TwoRanks(__file__)


def numbers():
    return Dataset.range(24).shuffle(seed=0).batch(4)


def slices(rank, epochs=3):
    return [np.array_split(batch, 2)[rank].tolist() for epoch in range(epochs) for batch in numbers().at_epoch(epoch)]


def fit(data, checkpoint=None):
    """What this rank trained on, and its numbers of threads."""
    import lightning
    import torch

    seen, counts = [], set()

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            seen.append(batch.tolist())
            counts.add(plait._native.thread_count())
            return self.weight**2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        "lightning", "{step}", save_top_k=-1, every_n_train_steps=8, enable_version_counter=False
    )
    options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "callbacks": [saving]}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, **options)
    trainer.fit(Model(), data, ckpt_path=checkpoint)
    return seen, counts


@on_both
def lightning_warns_of_a_loader_made_before_its_ranks(rank):
    loader = plait.to_torch(numbers())
    line = r"\.distribute\(torch.distributed.get_world_size\(\), torch.distributed.get_rank\(\)\)"
    with pytest.warns(UserWarning, match=f"to_torch found 2 ranks.*{line}") as caught:
        seen, _ = fit(loader)
    assert sum("2 ranks" in str(one.message) for one in caught) == 1
    assert seen[:6] == [batch.tolist() for batch in numbers()]


@on_both
def lightning_gives_each_rank_its_slices_and_resumes(rank):
    import lightning

    data = recipe("Lightning with DDP", lightning=lightning, batches=numbers())["Data"]
    with no_warning("distribute"):
        whole, resumed = fit(data())[0], fit(data(), "lightning/step=8.ckpt")[0]
    assert (whole, resumed) == (slices(rank), slices(rank)[8:])


@on_both
def lightnings_ranks_share_the_cores(rank):
    assert "LOCAL_WORLD_SIZE" not in os.environ
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_CORES", 6)
        assert fit(plait.to_torch(numbers().distribute(2, rank)))[1] == {3}


@on_both
def a_slice_meant_for_another_rank_warns(rank):
    with pytest.warns(UserWarning, match=f"on rank {rank}, but distribute was given rank {1 - rank}"):
        list(plait.to_torch(numbers().distribute(2, 1 - rank)))


@on_both
def a_masked_evaluation_equals_the_score_of_one_process(rank):
    import torch

    rng = np.random.default_rng(0)
    # The last batch has one row, or three; a batch of 5 is never shared evenly.
    for rows, size in [(41, 8), (43, 8), (41, 5)]:
        scores, labels = rng.normal(size=(rows, 3)), rng.integers(0, 3, rows)
        batches = Dataset.from_tensor_slices((scores, labels)).batch(size)
        names = {"torch": torch, "device": "cpu", "model": torch.nn.Identity(), "world_size": 2, "rank": rank}
        assert recipe("Exact evaluation", batches=batches, **names)["accuracy"] == np.mean(scores.argmax(1) == labels)


def accelerator(rank):
    import accelerate

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    return accelerate.Accelerator(cpu=True)


@on_both
def accelerate_warns_of_a_loader_that_it_did_not_divide(rank):
    loader = accelerator(rank).prepare(plait.to_torch(numbers()))
    with pytest.warns(UserWarning, match="found 2 ranks"):
        list(loader)


@on_both
def accelerate_resumes_exactly(rank):
    import torch

    def train(checkpoint):
        torch.manual_seed(0)
        seen, own, model = [], accelerator(rank), torch.nn.Linear(1, 1)
        model, optimizer = own.prepare(model, torch.optim.Adam(model.parameters()))

        def train_step(batch):
            optimizer.zero_grad()
            own.backward(model(batch[:, None].float()).square().mean())
            optimizer.step()
            seen.append(batch.tolist())
            if not checkpoint and len(seen) in (6, 8):
                own.save_state(f"accelerate-{len(seen)}")

        recipe("Accelerate", accelerator=own, batches=numbers(), checkpoint=checkpoint, epochs=3, train_step=train_step)
        own.wait_for_everyone()
        return seen, [part.tolist() for part in model.parameters()]

    (seen, weights), at_an_end, in_the_middle = map(train, [None, "accelerate-6", "accelerate-8"])
    assert seen == slices(rank)
    assert (at_an_end, in_the_middle) == ((seen[6:], weights), (seen[8:], weights))


def train_language_model(rank, shape=lambda rows: rows.batch(4), checkpoint=None, **limits):
    """The rows that this rank's model was given, those that were read for it, and its weights."""
    import transformers

    seen, read = [], []

    def row(number):
        read.append(int(number))
        return dict.fromkeys(["input_ids", "labels"], (number + np.arange(4)) % 24)

    signature = dict.fromkeys(["input_ids", "labels"], plait.TensorSpec([4], np.int64))
    batches = shape(Dataset.range(24).shuffle(seed=0).map(row, output_signature=signature))
    transformers.set_seed(0)
    sizes = {"vocab_size": 24, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["input_ids"][:, 0].tolist()), with_kwargs=True
    )
    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}
    args = transformers.TrainingArguments("resumed" if checkpoint else "trainer", **options, **limits)
    checkpoint = checkpoint and f"trainer/checkpoint-{checkpoint}"
    names = {"transformers": transformers, "model": model, "args": args, "batches": batches, "checkpoint": checkpoint}
    recipe("Hugging Face Trainer", **names)
    accelerator(rank).wait_for_everyone()
    return seen, sorted(read), [part.tolist() for part in model.parameters()]


@on_both
def the_hugging_face_trainer_resumes_exactly_and_replays_nothing(rank):
    # Each case has a checkpoint's step, and how many batches came before it.
    cases = [({}, 8, 8), ({}, 6, 6), ({"gradient_accumulation_steps": 4}, 3, 10), ({"ignore_data_skip": True}, 8, 8)]
    runs = [
        (done, *(train_language_model(rank, checkpoint=at, save_steps=step, **options) for at in (None, step)))
        for options, step, done in cases
    ]
    for done, (seen, _, weights), resumed in runs:
        assert seen == slices(rank)
        assert resumed == (seen[done:], sorted(row for rows in seen[done:] for row in rows), weights)


@on_both
def the_hugging_face_trainer_resumes_an_endless_stream(rank):
    def shape(rows):
        return rows.filter(lambda _: True).repeat().batch(4)

    whole, resumed = (train_language_model(rank, shape, at, save_steps=8, max_steps=18) for at in (None, 8))
    assert (whole[0], resumed[0], resumed[2]) == (slices(rank), slices(rank)[8:], whole[2])


@on_both
def a_trainer_that_batches_the_loader_again_warns(rank):
    import torch
    import transformers

    args = transformers.TrainingArguments("plain", use_cpu=True, report_to="none", per_device_train_batch_size=2)
    args.accelerator_config.dispatch_batches = False
    loader = plait.to_torch(numbers().map(lambda x: {"input": x}).distribute(1, 0))
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), args, train_dataset=loader)
    with pytest.warns(UserWarning, match="batches its batches again.*get_train_dataloader"):
        next(iter(trainer.get_train_dataloader()))


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    if not all(map(importlib.util.find_spec, ["lightning", "accelerate", "transformers"])):
        pytest.skip("needs lightning, accelerate and transformers")
    folder = tmp_path_factory.mktemp("ranks")
    environment = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(*free_ports(1)),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HOME": str(folder / "hub"),
        **dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "TRANSFORMERS_OFFLINE", "OMP_NUM_THREADS"], "1"),
    }
    return on_both.launch(folder, [environment])


@pytest.mark.parametrize("name", on_both.checks)
def test_on_two_ranks(launched, name):
    on_both.verify(launched, name)


if __name__ == "__main__":
    on_both.main(int(os.environ.get("LOCAL_RANK", 0)))
    sys.modules["torch.distributed"].barrier()
