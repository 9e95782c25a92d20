from typing import TYPE_CHECKING, Any, Optional

import torch
from typing_extensions import override

from lightning.fabric.utilities.xla.batch_loader import _batch_loader
from lightning.fabric.utilities.xla.batches import _move_batch
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from lightning_tpu.graft import Amend

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def _has_data_hook(self, name: str) -> bool:
        module = self.lightning_module
        datamodule = getattr(getattr(module, "_trainer", None), "datamodule", None)
        return is_overridden(name, module) or is_overridden(name, datamodule)

    def _loop_transfers_batches(self) -> bool:
        """For a step that takes ``dataloader_iter``, the loop calls no hook, and no ``to``."""
        module = self.lightning_module
        if module is None or (trainer := module._trainer) is None:
            return False
        step = module.training_step if trainer.training else module.validation_step
        step = module.test_step if trainer.testing else module.predict_step if trainer.predicting else step
        return not is_param_in_hook_signature(step, "dataloader_iter", explicit=True)

    @override
    def process_dataloader(self, dataloader: object) -> "MpDeviceLoader":
        in_loop = self._loop_transfers_batches()
        has_hooks = in_loop and any(map(self._has_data_hook, ("on_before_batch_transfer", "transfer_batch_to_device")))
        return _batch_loader(dataloader, self.root_device, moves_tensors=not has_hooks, moves_objects=not in_loop)

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        module = self.lightning_module
        # `root_device` asks torch_xla each time, which is slow
        device = device or (module.device if module is not None and module.device.type == "xla" else self.root_device)
        if module is None or torch.device(device).type != "xla" or self._has_data_hook("transfer_batch_to_device"):
            return super().batch_to_device(batch, device, dataloader_idx)
        return module._call_batch_hook("on_after_batch_transfer", _move_batch(batch, device), dataloader_idx)
