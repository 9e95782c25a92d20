import os

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.plugins import XLAPrecision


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


@pytest.mark.stock("wrong type")
@pytest.mark.tpu
def test_init_module_in_half_precision():
    with Fabric(accelerator="tpu", devices=1, precision="bf16-true").init_module():
        layer = torch.nn.Linear(2, 2)
    assert layer.weight.dtype == torch.bfloat16, "wrong type"
