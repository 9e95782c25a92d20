from typing import TYPE_CHECKING

from torch.nn import Module
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.xla_loader import _device_loader
from lightning.fabric.utilities.xla_module import _clear_for_broadcast
from lightning.fabric.utilities.xla_objects import _broadcast_object
from lightning.fabric.utilities.xla_rank import _require_several_devices, _set_rank
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        _require_several_devices(type(self).__name__, self.parallel_devices)
        self._launched = True
        _set_rank(self.global_rank)
        super().setup_environment()

    @override
    def setup_module(self, module: Module) -> Module:
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(module)
        return original(XLAStrategy.setup_module)(self, module)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj
