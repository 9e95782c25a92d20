from contextlib import AbstractContextManager
from typing import Any, Optional, Union

import torch

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.utilities.rank_context import _refusing_collectives
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    """
    Args:
        pad_eval: Whether to repeat some validation and test rows, so that all ranks get equally many. With ``False``
            each row counts once, and ranks may run different numbers of steps, so a step can't hold a collective.
    """

    _pad_eval = True

    def __init__(
        self,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
        sync_module_states: bool = True,
        pad_eval: bool = True,
        **_: Any,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision_plugin, debug, sync_module_states
        )
        if not isinstance(pad_eval, bool):
            raise TypeError(f"`pad_eval` should be True or False. Got {pad_eval!r}.")
        self._pad_eval = pad_eval

    def _gather_results(self, results: Any) -> list[Any]:
        return _gather_objects(results, "alignment of logged values") or []

    def _without_collectives(self, reason: str) -> AbstractContextManager:
        return _refusing_collectives(reason)
