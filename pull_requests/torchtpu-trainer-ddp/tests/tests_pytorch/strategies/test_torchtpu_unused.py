import pytest
import torch

from tests_fabric.helpers.torchtpu import as_ranks, trained_on_cpu
from tests_pytorch.helpers.torchtpu import TiedModule, fit


def _train(folder, count, strategy):
    model = TiedModule()
    model.unused = torch.nn.Parameter(torch.ones(1))
    fit(model, folder, devices=count, strategy=strategy)
    return model.network.state_dict()


@pytest.mark.tpu("2x1", min_ranks=2)
def test_an_unused_parameter_is_named_or_allowed(tmp_path):
    with pytest.raises(RuntimeError, match="'unused' got no gradient.*ddp_find_unused_parameters_true"):
        as_ranks(2, _train, tmp_path, 2, "ddp")
    weights = as_ranks(2, _train, tmp_path, 2, "ddp_find_unused_parameters_true")
    torch.testing.assert_close(weights, [trained_on_cpu(3)] * 2)
