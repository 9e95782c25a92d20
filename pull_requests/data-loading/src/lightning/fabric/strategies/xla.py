from typing import TYPE_CHECKING

from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.loader import _device_loader
from lightning_tpu.graft import Amend

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)
