from typing import TYPE_CHECKING

from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.xla_loader import _device_loader
from lightning.fabric.utilities.xla_objects import _broadcast_object
from lightning.fabric.utilities.xla_rank import _require_several_devices, _set_rank
from lightning_tpu.graft import Amend

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        _require_several_devices(type(self).__name__, self.parallel_devices)
        self._launched = True
        _set_rank(self.global_rank)
        super().setup_environment()

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj
