import os
from typing import TYPE_CHECKING, Any, Optional

from torch.nn import Module
from typing_extensions import override

from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla_loader import _device_loader
from lightning.fabric.utilities.xla_module import _clear_for_broadcast, _keep_sharing
from lightning.fabric.utilities.xla_objects import _broadcast_object
from lightning.fabric.utilities.xla_progress import _own_progress
from lightning.fabric.utilities.xla_rank import _require_several_devices, _set_rank
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning.pytorch.utilities.rank_zero import rank_zero_warn
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def _setup_model(self, model: Module) -> Module:  # type: ignore
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(model)
        return model

    @override
    def process_dataloader(self, dataloader: object) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    @override
    def setup_distributed(self) -> None:
        _require_several_devices("XLAStrategy", self.parallel_devices)
        _set_rank(self.global_rank)

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if not self._launched:  # the main process must not start the XLA runtime, or no later stage can
            if getattr(self._launcher, "_lost_state", False):
                rank_zero_warn(
                    f"No checkpoint was saved to {str(filepath)!r}: the XLA workers ended before they could send back"
                    " what they had trained. Resume from the last checkpoint that they saved."
                )
            else:
                self.checkpoint_io.save_checkpoint(checkpoint, filepath, storage_options=storage_options)
            return

        original(XLAStrategy.save_checkpoint)(self, checkpoint, filepath, storage_options)

    @override
    def teardown(self) -> None:
        with _keep_sharing(self.lightning_module, self.optimizers):
            super().teardown()
        # A worker keeps its rank for the hooks that follow, such as `on_fit_end`
        self._launched = self._launched and _own_progress() is not None
        os.environ.pop("PT_XLA_DEBUG", None)
