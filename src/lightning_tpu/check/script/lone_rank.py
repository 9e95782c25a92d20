"""Makes torch_xla find the whole TPU, and start only its rank 0, on the CPU."""

import os

import torch_xla
import torch_xla.runtime as xr
from torch_xla._internal import tpu
from torch_xla.experimental import plugins

from lightning_tpu.check.records import Records
from lightning_tpu.emulator import host
from lightning_tpu.targets import Target


def install(_package: str) -> None:
    target = Records.from_environment().target
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("LOCAL_RANK", "0") != "0":
        raise SystemExit(0)  # of the ranks that `torchrun` has started, the first stands for all
    plugin = _LoneRankPlugin(target)
    plugins.using_dynamic_plugins = lambda: True
    plugins.default = lambda: plugin
    tpu.num_available_chips = lambda: target.local_chips
    tpu.get_tpu_env = lambda: {"ACCELERATOR_TYPE": target.accelerator_type, "WORKER_ID": "0"}
    tpu.get_worker_ips = lambda: ["localhost"] * (target.chips // target.local_chips)
    torch_xla._XLAC._xla_memory_info = host._memory_info
    xr.initialize_cache = lambda *_, **__: None  # a graph from an earlier run would not be seen


class _LoneRankPlugin(plugins.DevicePlugin):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def host_index(self) -> int:
        return 0

    def physical_chip_count(self) -> int:
        return 1

    def configure_single_process(self) -> None:
        pass

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        os.environ["CPU_NUM_DEVICES"] = "1"
        xr.global_device_count = lambda: self._target.world_size
        xr.local_device_count = lambda: self._target.local_size
