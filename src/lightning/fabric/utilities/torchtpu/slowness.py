"""Tells the watch of slow steps when TorchTPU has compiled."""

import math
from collections.abc import Hashable
from typing import Optional

import torch
from typing_extensions import override

from lightning.fabric.utilities.slowness.shapes import _Shapes
from lightning.fabric.utilities.slowness.watch import _Slowness, _SlownessWatch
from lightning.fabric.utilities.torchtpu.runtime import _tpu

_QUIET_STEPS = 10  # without a compilation, after which Python may run ahead of the device again


class _TorchTPUSlowness(_Slowness):
    _misses = 0
    _quiet_steps = 0

    @override
    def begin_step(self, stage: str, source: Hashable, shapes: _Shapes) -> None:
        """The runtime compiles on another thread, so a step's compilations are only known once it has run."""
        if self._quiet_steps < _QUIET_STEPS and not self._has_warned_of_compiling:
            torch.accelerator.synchronize()
        self._quiet_steps += 1
        super().begin_step(stage, source, shapes)

    @override
    def _new_compile_seconds(self) -> Optional[float]:
        """The runtime only counts its compilations, so all the time of a step that has one counts as lost."""
        before, self._misses = self._misses, _tpu()._get_cache_misses()
        if self._misses <= before:
            return None
        self._quiet_steps = 0
        return math.inf


_TORCHTPU_STEP_WATCH = _SlownessWatch(_TorchTPUSlowness)
