import pytest
import torch

from lightning.pytorch.strategies import ModelParallelStrategy
from tests_fabric.helpers.torchtpu import as_ranks, saved_devices, trained_on_cpu
from tests_pytorch.helpers.torchtpu import TiedModule, fit


class Sharded(TiedModule):
    def configure_model(self):
        from torch.distributed.fsdp import FSDPModule, fully_shard

        if not isinstance(self.network, FSDPModule):
            fully_shard(self.network, mesh=self.device_mesh["data_parallel"])

    def on_train_end(self):
        assert self.network[0].weight.to_local().shape == (2, 4)
        self.weights = {name: weight.full_tensor().cpu() for name, weight in self.network.state_dict().items()}
        self.trainer.save_checkpoint(f"{self.trainer.default_root_dir}/{self.global_step}.ckpt")


def _train(folder, is_distributed):
    model = Sharded()
    for epochs, path in ((1, None), (2, folder / "1.ckpt"), (3, folder / "1.ckpt")):
        fit(model, folder, epochs, path, devices=2, strategy=ModelParallelStrategy(2, 1, is_distributed))
    return model.weights


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("is_distributed", [False, True])
def test_fsdp2_resumes_into_a_trained_module(is_distributed, tmp_path):
    torch.testing.assert_close(as_ranks(2, _train, tmp_path, is_distributed), [trained_on_cpu(3)] * 2)
    assert is_distributed or saved_devices(tmp_path / "3.ckpt") == {"cpu"}
