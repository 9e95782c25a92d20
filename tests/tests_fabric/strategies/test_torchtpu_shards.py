import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.strategies import ModelParallelStrategy
from tests_fabric.helpers.torchtpu import ROWS, Tied, adam, as_ranks, saved_devices, trained_on_cpu


def _shard(model, mesh):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model, mesh=mesh["data_parallel"])


def _train(folder, is_distributed):
    strategy = ModelParallelStrategy(_shard, 2, 1, save_distributed_checkpoint=is_distributed)
    fabric = Fabric(accelerator="tpu", devices=2, strategy=strategy)
    fabric.launch()
    model = fabric.setup(Tied())
    state = {"model": model, "optimizer": (optimizer := fabric.setup_optimizers(adam(model)))}
    for step in range(4):
        optimizer.zero_grad()
        rows = fabric.to_device(ROWS[fabric.global_rank :: 2])
        fabric.backward((model(rows) - rows).square().mean())
        optimizer.step()
        if step == 1:
            fabric.save(folder / "saved", state)
        if step == 2:  # takes it back
            fabric.load(folder / "saved", state)
    assert model.module[0].weight.to_local().shape == (2, 4)
    return {name: weight.full_tensor().cpu() for name, weight in model.state_dict().items()}


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("is_distributed", [False, True])
def test_fsdp2_resumes_into_a_trained_model(is_distributed, tmp_path):
    torch.testing.assert_close(as_ranks(2, _train, tmp_path, is_distributed), [trained_on_cpu(3)] * 2)
    assert is_distributed or saved_devices(tmp_path / "saved") == {"cpu"}
