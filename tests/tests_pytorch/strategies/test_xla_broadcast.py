import math
from pathlib import Path

import pytest
import torch

from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer, world_size


class Garbage(Regression):
    def setup(self, stage):
        if not self.trainer.is_global_zero:
            torch.nn.init.constant_(self.layer.bias, math.nan)

    def on_test_start(self):
        path = self.trainer.strategy.broadcast(Path("long" * 1000) if self.trainer.is_global_zero else None)
        note(self.trainer.default_root_dir, "received", (path, self.layer.bias.item()))


@pytest.mark.stock("mismatched collectives")
@pytest.mark.tpu
def test_receivers_get_exactly_what_rank_zero_has(tmp_path):
    tpu_trainer(tmp_path).test(Garbage(), tpu_batches(1), verbose=False)
    assert list(notes(tmp_path, "received").values()) == [(Path("long" * 1000), 0.0)] * world_size()
