"""Tells the watch of slow steps when TorchTPU has compiled."""

import math
from collections.abc import Hashable
from typing import Optional

import torch
from typing_extensions import override

from lightning.fabric.utilities.slowness.shapes import _Shapes
from lightning.fabric.utilities.slowness.watch import _Slowness, _SlownessWatch
from lightning.fabric.utilities.torchtpu.runtime import _start_deferred, _tpu

_QUIET_STEPS = 10  # without a compilation, after which Python may run ahead of the device again


class _TorchTPUSlowness(_Slowness):
    _misses = _compiled = _compiled_before = 0
    _quiet_steps = 0

    @override
    def begin_step(self, stage: str, source: Hashable, shapes: _Shapes, has_end: bool = True) -> None:
        """The runtime compiles on another thread, so a step's compilations are only known once it has run."""
        if self._quiet_steps < _QUIET_STEPS and not self._has_warned_of_compiling:
            torch.accelerator.synchronize()
        self._quiet_steps += 1
        super().begin_step(stage, source, shapes, has_end)

    @override
    def _count_compilations(self) -> int:
        """The statistics list every program, so they are read only while programs are being loaded or compiled."""
        if (misses := _tpu()._get_cache_misses()) != self._misses:
            self._misses, self._quiet_steps = misses, 0
        if self._quiet_steps < _QUIET_STEPS:
            self._compiled = _tpu()._get_cache_stats().num_compilations
        return self._compiled

    @override
    def _most_graphs(self, may_train: bool) -> int:
        return 256 if may_train else 32

    @override
    def _new_compile_seconds(self) -> Optional[float]:
        """The runtime only counts its compilations, so all the time of a step that has one counts as lost."""
        before, self._compiled_before = self._compiled_before, self._count_compilations()
        return math.inf if self._compiled_before > before else None


class _TorchTPUStepWatch(_SlownessWatch):
    @override
    def _before_step(self) -> None:
        """So no program spans two steps, and work that nobody reads doesn't pile up."""
        _start_deferred()


_TORCHTPU_STEP_WATCH = _TorchTPUStepWatch(_TorchTPUSlowness)
