import time

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.strategies import XLAFSDPStrategy


class OneSlowRank(XLAFSDPStrategy):
    def broadcast(self, obj, src=0):
        result = super().broadcast(obj, src)
        time.sleep(2 if self.global_rank == 1 else 0)
        return result


def _set_up(fabric, seed):
    torch.manual_seed(seed)
    model = fabric.setup_module(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)))
    return model, fabric.setup_optimizers(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5))


def _save_and_load(fabric, folder):
    inputs = torch.ones(2, 4).to(fabric.device)
    model, optimizer = _set_up(fabric, seed=0)
    untrained = model(inputs).sum().item()
    fabric.backward(model(inputs).sum())
    optimizer.step()
    fabric.save(folder, {"model": model, "optimizer": optimizer})
    other, other_optimizer = _set_up(fabric, seed=1)
    fabric.load(folder, {"model": other, "optimizer": other_optimizer})
    return untrained, model(inputs).sum().item(), other(inputs).sum().item()


@pytest.mark.stock("Weights only load failed")
@pytest.mark.tpu(min_ranks=2)
def test_sharded_checkpoint_saves_and_loads(tmp_path):
    fabric = Fabric(accelerator="tpu", devices="auto", strategy=OneSlowRank(state_dict_type="sharded"))
    untrained, trained, loaded = fabric.launch(_save_and_load, tmp_path / "checkpoint")
    assert loaded == trained != untrained
