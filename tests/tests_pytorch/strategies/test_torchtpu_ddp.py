import pytest
import torch

from tests_fabric.helpers.torchtpu import as_ranks, trained_on_cpu
from tests_pytorch.helpers.torchtpu import TiedModule, fit


def _train(folder, count, strategy="ddp", unused=False):
    model = TiedModule()
    model.unused = torch.nn.Parameter(torch.ones(1), requires_grad=unused)
    fit(model, folder, devices=count, strategy=strategy)
    return model.network.state_dict()


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_two_ranks_train_as_a_cpu_does(tmp_path):
    torch.testing.assert_close(as_ranks(2, _train, tmp_path, 2), [trained_on_cpu(3)] * 2)


@pytest.mark.tpu("1x1")
def test_the_real_group_trains_in_a_world_of_one(tmp_path):
    torch.testing.assert_close(as_ranks(1, _train, tmp_path, 1), [trained_on_cpu(3)])


@pytest.mark.tpu("2x1", min_ranks=2)
def test_an_unused_parameter_needs_no_option(tmp_path):
    torch.testing.assert_close(as_ranks(2, _train, tmp_path, 2, "ddp", True), [trained_on_cpu(3)] * 2)
