import os

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.plugins import XLAPrecision
from tests_fabric.helpers.xla import on_every_rank


@pytest.mark.stock("'bf16-mixed'.*is not supported")
@pytest.mark.tpu
def test_precision_input_validation():
    assert XLAPrecision("bf16-mixed").precision == "bf16-mixed"
    with pytest.warns(UserWarning, match="runs as `precision='bf16-mixed'`"):
        assert XLAPrecision("16-mixed").precision == "bf16-mixed"
    for unknown in ("16", "64-true"):
        with pytest.raises(ValueError, match=f"{unknown}.* is not supported in XLA. Choose one of: '32-true'"):
            XLAPrecision(unknown)


@pytest.mark.stock("XLA_USE_")
@pytest.mark.tpu
def test_teardown():
    before = set(os.environ)
    plugins = [XLAPrecision("16-true"), XLAPrecision("bf16-true")]
    assert set(os.environ) == before, set(os.environ) - before
    for plugin in plugins:
        plugin.teardown()


class Probe(torch.nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        self.seen = (self.weight.dtype, hidden.dtype, torch.zeros(1, device=x.device).dtype)
        return hidden


def _dtypes(fabric):
    model = fabric.setup(Probe(2, 2))
    output = model(torch.ones(1, 2, device=fabric.device))
    return *model.seen, output.dtype, torch.get_default_dtype()


@pytest.mark.stock("not supported in XLA|wrong types")
@pytest.mark.tpu
@pytest.mark.parametrize(
    ("precision", "weights", "compute"),
    [
        ("bf16-mixed", torch.float32, torch.bfloat16),
        ("bf16-true", torch.bfloat16, torch.bfloat16),
        ("16-true", torch.float16, torch.float16),
    ],
)
def test_types_in_forward(precision, weights, compute, tmp_path):
    for seen in on_every_rank(_dtypes, tmp_path, precision=precision):
        assert seen == (weights, compute, weights, torch.float32, torch.float32), "wrong types"


@pytest.mark.stock("wrong type")
@pytest.mark.tpu
def test_init_module_in_half_precision():
    with Fabric(accelerator="tpu", devices=1, precision="bf16-true").init_module():
        layer = torch.nn.Linear(2, 2)
    assert layer.weight.dtype == torch.bfloat16, "wrong type"
