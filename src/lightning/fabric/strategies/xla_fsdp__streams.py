from typing import TYPE_CHECKING

from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.streams import _deal_equally, _is_sharded
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        loader = original(XLAFSDPStrategy.process_dataloader)(self, dataloader)
        if _is_sharded(source := loader._loader, default=None) is False:
            loader._loader = _deal_equally(source, self.global_rank, self.world_size)
        return loader
