import pytest
from support import values

import plait
from plait import Dataset

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

PIPELINES = {
    "indexed": lambda: Dataset.range(6).shuffle(seed=0).batch(2),
    "stream": lambda: Dataset.range(6).shuffle(seed=0).filter(lambda _: True).batch(2),
    "held": lambda: Dataset.range(6).shuffle(seed=0).batch(2).at_epoch(5),
    "endless": lambda: Dataset.range(6).shuffle(seed=0).repeat().batch(2),
}


@pytest.fixture
def fit(tmp_path):
    """Trains, and returns the batches that were trained on, and the trainer."""
    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight**2

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(kind, resume=None, save=None, **limits):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **save or {})
        trainer = lightning.Trainer(
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_checkpointing=save is not None,
            callbacks=[] if save is None else [saving],
            **limits,
        )
        model, path = Model(), resume and tmp_path / f"step={resume}.ckpt"
        trainer.fit(model, plait.to_torch(PIPELINES[kind]()), plait.to_torch(Dataset.range(2).batch(2)), ckpt_path=path)
        return model.seen, trainer

    return fit


def nine_batches(kind):
    return [batch for epoch in range(3) for batch in values(PIPELINES[kind]().take(9).at_epoch(epoch))][:9]


@pytest.mark.parametrize("kind", PIPELINES)
def test_a_checkpoint_at_any_step_resumes_exactly(fit, kind):
    limits = {"max_steps": 9} if kind == "endless" else {"max_epochs": 3}
    assert fit(kind, save={"every_n_train_steps": 1}, **limits)[0] == nine_batches(kind)
    for step in range(1, 8):
        assert fit(kind, resume=step, **limits)[0] == nine_batches(kind)[step:], step


@pytest.mark.parametrize("kind", ["indexed", "stream", "held"])
@pytest.mark.parametrize("after_validation", [False, True])
def test_a_checkpoint_at_the_end_of_an_epoch_resumes_with_the_next(fit, kind, after_validation):
    fit(kind, save={"save_on_train_epoch_end": not after_validation}, max_epochs=1)
    expected = nine_batches(kind)[3:]
    if kind == "stream" and not after_validation:
        # Lightning loads no loader's state from such a checkpoint, and starts a stream before it names the epoch.
        expected[:3] = nine_batches(kind)[:3]
    assert fit(kind, resume=3, max_epochs=3)[0] == expected


@pytest.mark.parametrize("kind", PIPELINES)
def test_a_run_cut_short_by_max_steps_goes_on(fit, kind, tmp_path):
    fit(kind, max_steps=4)[1].save_checkpoint(tmp_path / "step=4.ckpt")
    assert fit(kind, resume=4, max_steps=9)[0] == nine_batches(kind)[4:]
