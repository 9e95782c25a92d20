import pytest
import torch

from tests_fabric.helpers.torchtpu import ROWS, Tied, adam
from tests_pytorch.helpers.torchtpu import TiedModule, fit


def _programs():
    torch.accelerator.synchronize()
    return torch.tpu._get_cache_requests()


class Counting(TiedModule):
    def __init__(self, as_dict):
        super().__init__()
        self.as_dict = as_dict

    def on_train_batch_start(self, *_):
        self.before = _programs()

    def training_step(self, batch):
        loss = self.network.loss(batch)
        return {"loss": loss, "rows": len(batch)} if self.as_dict else loss

    def on_train_batch_end(self, outputs, *_):
        self.programs, self.keys = _programs() - self.before, list(outputs)


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_step_adds_one_program_to_a_loop_by_hand(as_dict, tmp_path):
    fit(model := Counting(as_dict), tmp_path, devices=1)

    network, rows = Tied().to("tpu"), ROWS.to("tpu")
    optimizer = adam(network)
    for _ in range(3):
        before = _programs()
        optimizer.zero_grad()
        network.loss(rows).backward()
        optimizer.step()
    assert 0 < model.programs <= _programs() - before + 1  # the copy of the loss that hooks are given
    assert model.keys == (["loss", "rows"] if as_dict else ["loss"])
