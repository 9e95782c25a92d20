from typing import Any

from typing_extensions import override

from lightning.fabric.utilities.types import _DEVICE
from lightning.pytorch.accelerators import xla as upstream
from lightning.pytorch.utilities.rank_zero import rank_zero_warn
from lightning_tpu.graft import Amend


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def get_device_stats(self, device: _DEVICE) -> dict[str, Any]:
        import torch_xla.core.xla_model as xm
        import torch_xla.runtime as xr

        if xr.is_spmd():
            rank_zero_warn("torch_xla has no memory statistics for a sharded model. `tpu-info` shows each chip's.")
            return {}
        info = xm.get_memory_info(device)
        return {
            "avg. free memory (MB)": (info["bytes_limit"] - info["bytes_used"]) / 2**20,
            "avg. peak memory (MB)": info.get("peak_bytes_used", info["bytes_used"]) / 2**20,
        }
