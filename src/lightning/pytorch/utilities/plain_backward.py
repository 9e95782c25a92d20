"""Averages gradients after a backward that a module with manual optimization runs past ``manual_backward``."""

from collections.abc import Callable

from torch.utils.hooks import RemovableHandle

import lightning.pytorch as pl
from lightning.fabric.utilities.backward_sync import _AveragingSyncControl


class _PlainBackward:
    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        # Set during `manual_backward`, after which the strategy averages anyway
        self.is_paused = False

    def watch(self, trainer: "pl.Trainer", average: Callable[[], None]) -> None:
        """Call it once the optimizers are set up."""
        module = trainer.lightning_module

        def finish(_: object) -> None:
            if module._current_fx_name == "training_step" and not self.is_paused:
                average()

        if trainer.state.fn == "fit" and not module.automatic_optimization and trainer.world_size > 1:
            control = _AveragingSyncControl(finish)
            self._handles = [handle for owner in (module, *trainer.optimizers) for handle in control.watch(owner)]

    def release(self) -> None:
        while self._handles:
            self._handles.pop().remove()
