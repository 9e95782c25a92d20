from typing import Any, Optional

import torch
from typing_extensions import override

from lightning.fabric.utilities.xla.open_graph import _continues_graph, _leave_graph_open
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    def _run_with_next_step(self) -> None:
        _leave_graph_open()

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        if _continues_graph():
            return super().batch_to_device(batch, device, dataloader_idx)

        return original(SingleDeviceXLAStrategy.batch_to_device)(self, batch, device, dataloader_idx)
