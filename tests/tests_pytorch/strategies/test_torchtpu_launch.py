import pytest
import torch

from lightning.pytorch import Trainer, seed_everything, strategies
from tests_fabric.helpers.torchtpu import trained_on_cpu
from tests_pytorch.helpers.torchtpu import TiedModule, fit


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.emulated("1x1")
def test_stage_after_stage_runs_on_the_real_group(tmp_path):
    seed_everything(0)
    fit(model := TiedModule(), tmp_path, 1, strategy="ddp").save_checkpoint(tmp_path / "a.ckpt")
    fit(model, tmp_path, 3, tmp_path / "a.ckpt", strategy="ddp")
    torch.testing.assert_close(model.network.state_dict(), trained_on_cpu(3))


@pytest.mark.tpu
def test_the_sharding_of_torch_xla_points_to_that_of_torchtpu():
    with pytest.raises(ValueError, match="no `strategy='xla_spmd'`.* use `ModelParallelStrategy`"):
        Trainer(strategy="xla_spmd")
    with pytest.raises(ValueError, match="use `ModelParallelStrategy`"):
        strategies.XLASPMDStrategy()
