from typing import TYPE_CHECKING, Any, Optional

import torch
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLACheckpointIO, XLAPrecision
from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.equal_batches import _fingerprint, _warn_of_equal_batches
from lightning.fabric.utilities.streams import _checked, _deal_equally, _is_sharded
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.first_batch import _watch_first_batch
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    """
    Args:
        sharded_streams: Whether an iterable, which no sampler can share, gives each rank its own part already. With
            ``False`` every rank must read the same batches in the same order, and they are dealt out. With ``None``
            the ranks' batches are compared. A dataset's attribute ``sharded_stream`` overrides this.
    """

    _sharded_streams: Optional[bool] = None
    # The fingerprint of the first batch of the loader that was opened last, which the first step will have used
    _first_batch: Optional[bytes] = None
    _has_compared_batches = False

    def __init__(
        self,
        accelerator: Optional[Accelerator] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[XLACheckpointIO] = None,
        precision: Optional[XLAPrecision] = None,
        sync_module_states: bool = True,
        sharded_streams: Optional[bool] = None,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision, sync_module_states
        )
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        loader = original(XLAStrategy.process_dataloader)(self, dataloader)
        source = loader._loader
        is_sharded = _is_sharded(source, self._sharded_streams)

        def note(batch: Any) -> None:
            self._first_batch = None if is_sharded is not None or self._has_compared_batches else _fingerprint(batch)

        if is_sharded is False:
            loader._loader = _deal_equally(source, self.global_rank, self.world_size)
        _watch_first_batch(loader, note)
        return loader

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = original(XLAStrategy.optimizer_step)(self, optimizer, **kwargs)
        if self._launched and not self._has_compared_batches:  # here all ranks meet, whereas one may read alone
            self._has_compared_batches = True
            _warn_of_equal_batches([self._first_batch], _gather_objects)
        return result
