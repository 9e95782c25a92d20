from typing import TYPE_CHECKING, Any, Optional, Union

import torch
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.strategies.launchers.supervised.equal_batches import _fingerprint, _warn_of_equal_batches
from lightning.fabric.utilities.streams import _checked, _is_sharded
from lightning.fabric.utilities.xla.first_batch import _watch_first_batch
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.strategies import xla as upstream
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
    # The fingerprints from the training loaders that may be the same on every rank, if there are such loaders
    _first_batches: Optional[list[Optional[bytes]]] = None
    _has_compared_batches = False

    def __init__(
        self,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
        sync_module_states: bool = True,
        pad_eval: bool = True,
        sharded_streams: Optional[bool] = None,
        **_: Any,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision_plugin, debug, sync_module_states, pad_eval
        )
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @override
    def process_dataloader(self, dataloader: object) -> "MpDeviceLoader":
        loader = original(XLAStrategy.process_dataloader)(self, dataloader)
        if (trainer := getattr(self.lightning_module, "_trainer", None)) is not None:
            self._share_or_watch(loader, trainer)
        return loader

    def _share_or_watch(self, loader: "MpDeviceLoader", trainer: "pl.Trainer") -> None:
        from lightning.pytorch.loops.stream_shares import _deal_stream

        is_sharded = _is_sharded(loader._loader, self._sharded_streams)
        if is_sharded is False:
            loader._loader = _deal_stream(loader._loader, trainer)
        elif is_sharded is None and trainer.training and not self._has_compared_batches:
            seen = vars(self).setdefault("_first_batches", [])
            _watch_first_batch(loader, lambda batch: seen.append(_fingerprint(batch)))

    @override
    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if self._first_batches is not None and not self._has_compared_batches:
            self._has_compared_batches = True
            _warn_of_equal_batches(self._first_batches, _gather_objects)
