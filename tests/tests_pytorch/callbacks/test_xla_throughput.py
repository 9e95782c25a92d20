import sys

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.utilities import ThroughputMonitor as FabricThroughputMonitor
from lightning.pytorch.callbacks import ThroughputMonitor
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.xla import Regression, note, notes, read_rows, tpu_batches, tpu_trainer

# As torch_xla and TorchTPU name them, and the TFLOP/s of a device. A v7 chip is two devices.
CHIPS = [
    ("v5litepod-8", "TPU v5e", 197),
    ("v5p-8", "TPU v5p", 459),
    ("v6e-8", "TPU v6e", 918),
    ("tpu7x-8", "TPU v7", 2307 / 2),
]


@pytest.mark.tpu
def test_each_chip_has_its_peak():
    (fabric := Fabric(accelerator="tpu", devices=1, precision="bf16-mixed")).launch()
    for accelerator_type, name, peak in CHIPS:
        if fabric.device.type == "xla":
            sys.modules["torch_xla._internal.tpu"].get_tpu_env = lambda it=accelerator_type: {"ACCELERATOR_TYPE": it}
        else:
            sys.modules["torch_tpu._internal.utils.hardware"].get_tpu_device_name = lambda it=name: it
        assert FabricThroughputMonitor(fabric).available_flops == peak * 1e12


class Counting(Regression):
    flops_per_batch = 10**9

    def on_train_batch_start(self, batch, batch_idx):
        if self.device.type == "xla":
            import torch_xla.debug.metrics as metrics

            work = [(metrics.metric_data(name) or [0])[0] for name in ("CompileTime", "TransferFromDeviceTime")]
        else:
            torch.accelerator.synchronize()
            work = [torch.tpu._get_cache_requests()]
        note(".", f"step {batch_idx}", torch.tensor(work))

    def training_step(self, batch, batch_idx):
        return self.loss(batch)


def _work_of_a_step(*callbacks):
    options = {"logger": CSVLogger(".", version=0), "log_every_n_steps": 1, "callbacks": list(callbacks)}
    tpu_trainer(".", max_epochs=1, **options).fit(Counting(), tpu_batches(6))
    return (notes(".", "step 5")[0] - notes(".", "step 4")[0]).tolist()


@pytest.mark.tpu("2x1", min_ranks=2)
def test_utilization_is_logged_without_a_read():
    plain = _work_of_a_step()
    assert _work_of_a_step(ThroughputMonitor(lambda batch: len(batch[0]), window_size=2)) == plain
    row = read_rows("lightning_logs/version_0/metrics.csv")[-1]
    assert 20e12 < float(row["train/device/flops_per_sec"]) / float(row["train/device/mfu"]) < 2e15
