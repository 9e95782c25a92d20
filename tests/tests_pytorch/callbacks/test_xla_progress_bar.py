from pathlib import Path

import pytest

from lightning.pytorch.callbacks import TQDMProgressBar
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


class ShowsStep(Regression):
    def training_step(self, batch, batch_idx):
        self.log("index", float(batch_idx), prog_bar=True)
        return self.loss(batch)


class NotesDraws(TQDMProgressBar):
    def on_train_batch_end(self, trainer, *args):
        bar = self.train_progress_bar
        with Path(trainer.default_root_dir, "draws").open("a") as file:
            bar.display = lambda *_, **__: print(bar.n, bar.postfix, file=file)
            super().on_train_batch_end(trainer, *args)
            del bar.display


def _draws(make_trainer, batches, folder):
    folder.mkdir()
    make_trainer(folder, callbacks=NotesDraws(), max_epochs=1, enable_progress_bar=True).fit(ShowsStep(), batches)
    return (folder / "draws").read_text().splitlines()


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.stock("draws twice")
def test_a_step_draws_the_bar_once(tmp_path):
    assert _draws(tpu_trainer, tpu_batches(2), tmp_path / "tpu") == ["1 index=0.000", "2 index=1.000"], "draws twice"
    assert len(_draws(cpu_trainer, cpu_batches(2), tmp_path / "cpu")) == 4
