import functools

import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.patches import index as shared
from lightning.fabric.utilities.xla.collectives import _gather_in_step
from lightning.fabric.utilities.xla.device import _device, _is_replicated, _is_runtime_running
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.patches.metrics import _metrics
from lightning.fabric.utilities.xla.persistent_cache import _use_cache_folder
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    _replaces_ddp = True

    @override
    def setup_device(self, device: torch.device) -> None:
        if not _is_runtime_running():
            return
        _device.is_stepping_thread = True
        _use_cache_folder()
        _PATCHES.apply(_When.DEVICE)
        shared._PATCHES.apply(shared._When.DEVICE)
        if _is_replicated():
            _PATCHES.apply(_When.SEVERAL_CORES)
            shared._PATCHES.apply(shared._When.COLLECTIVES, _gather_in_step, lambda _: _is_replicated())
        _metrics.cover_all_ranks = _is_replicated()
        if _shares_process():
            _PATCHES.apply(_When.TWO_RANKS)

    @staticmethod
    @override
    @functools.lru_cache(maxsize=1)
    def auto_device_count() -> int:
        if upstream._XLA_AVAILABLE and upstream._XLA_GREATER_EQUAL_2_1:
            from torch_xla._internal.tpu import num_available_chips

            # This reads only the PCI bus. Counting cores asks the cloud's metadata server, without a time-out.
            if num_available_chips() == 0:
                return 0
        return original(XLAAccelerator.auto_device_count)()
