"""Follows rank 0's steps on XLA, and warns once of each thing that slows them."""

import os
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple, Optional

import torch
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.rank_zero import rank_zero_only, rank_zero_warn
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.fabric.utilities.xla.host_trips import _TripRecorder
from lightning.fabric.utilities.xla.slowness.compilations import _Compilations
from lightning.fabric.utilities.xla.slowness.habits import _Habits
from lightning.fabric.utilities.xla.slowness.shapes import _Shapes, _shapes

_SWITCH = "PL_XLA_SLOWNESS_WARNINGS"
_LOOP = "The loop"


class _Series:
    """Steps that should be alike."""

    def __init__(self) -> None:
        self.compilations, self.habits = _Compilations(), _Habits()


class _Step(NamedTuple):
    stage: str
    series: _Series
    shapes: _Shapes
    start: float
    recorder: Optional[_TripRecorder]


class _Slowness:
    """What a rank knows of its steps."""

    def __init__(self) -> None:
        import torch_xla.debug.metrics as metrics

        self._metrics = metrics
        self._series: dict[str, dict[Hashable, _Series]] = defaultdict(lambda: defaultdict(_Series))
        self._step: Optional[_Step] = None
        self._compilations, self._compile_seconds = 0, 0.0
        self._has_warned_of_compiling = False
        self._named_lines: set = set()
        # The latest batch of each of Fabric's loaders that is being read, as by `zip`
        self.open_batches: dict[Hashable, _Shapes] = {}

    def begin_step(self, stage: str, source: Hashable, shapes: _Shapes) -> None:
        self.end_step()
        series = self._series[stage][source]
        self._warn_of_compiling(stage, series.compilations.before_step())
        recorder = None
        # TorchDynamo would trace its graphs again for the recorder's dispatch key
        if series.habits.wants_next_step() and not self._metrics.counter_value("DynamoExtractCompiledGraph"):
            recorder = _TripRecorder()
            recorder.start()
        self._step = _Step(stage, series, shapes, time.perf_counter(), recorder)

    def end_step(self) -> None:
        step, self._step = self._step, None
        seconds = self._new_compile_seconds()
        if step is None:
            return
        if step.recorder is not None:
            step.recorder.stop()
        if not self._has_warned_of_compiling:
            # Two ranks of a process add to one total, and may compile at the same time
            own_seconds = None if seconds is None else min(seconds, time.perf_counter() - step.start)
            step.series.compilations.add_step(step.shapes, own_seconds)
        if step.recorder is not None:
            for message in step.series.habits.add_step(step.recorder.trips, self._named_lines):
                _warn(f"{step.stage} {message}")

    def end_epoch(self, stage: str, only: Optional[Hashable] = None) -> None:
        self.end_step()
        for source, series in self._series[stage].items():
            if only in (None, source):
                self._warn_of_compiling(stage, series.compilations.end_epoch())

    def _new_compile_seconds(self) -> Optional[float]:
        before, self._compilations = self._compilations, self._metrics.counter_value("UncachedCompile") or 0
        if self._compilations == before:
            return None
        total = (self._metrics.metric_data("CompileTime") or (0, 0))[1] / 1e9  # too slow to ask for on every step
        seconds, self._compile_seconds = max(0.0, total - self._compile_seconds), total
        return seconds if self._compilations > before else None  # the user may have cleared the counters

    def _warn_of_compiling(self, stage: str, cause: Optional[str]) -> None:
        if cause is not None and not self._has_warned_of_compiling:
            self._has_warned_of_compiling = True
            _warn(f"{stage} keeps compiling: {cause}")


def _warn(message: str) -> None:
    rank_zero_warn(f"{message} `{_SWITCH}=0` turns this warning off.", category=PossibleUserWarning)


def _slowness() -> Optional[_Slowness]:
    """That of the calling rank, if it watches."""
    if _context.slowness is None:
        if (value := os.environ.get(_SWITCH) or "1") not in ("0", "1"):
            raise ValueError(f"`{_SWITCH}` must be 0, to turn the warnings of slow steps off, or 1. Got {value!r}.")
        _context.slowness = value == "1" and rank_zero_only.rank == 0 and _Slowness()
    return _context.slowness or None


class _XLAStepWatch(_StepWatch):
    """It keeps nothing itself, since strategies are copied, pickled and handed back."""

    @override
    def reset(self) -> None:
        self.end_step()
        _context.slowness = None

    @override
    def begin_step(self, stage: str, source: Hashable, batch: Any) -> None:
        if slowness := _slowness():
            slowness.begin_step(stage, source, _shapes(batch, "batch"))

    @override
    def end_step(self) -> None:
        if _context.slowness:
            _context.slowness.end_step()

    @override
    def end_epoch(self, stage: str) -> None:
        if _context.slowness:
            _context.slowness.end_epoch(stage)

    @override
    def watch_loader(self, loader: Any) -> None:
        # The wrappers import the strategies, which import this module
        from lightning.fabric.utilities.xla.slowness.loader import _WatchedDataLoader
        from lightning.fabric.wrappers import _FabricDataLoader

        if type(loader) is _FabricDataLoader:
            loader.__class__ = _WatchedDataLoader

    @override
    def on_forward(self, module: Module, args: tuple, kwargs: dict[str, Any]) -> None:
        if not torch.compiler.is_compiling() and (slowness := _slowness()) and not slowness.open_batches:
            shapes = {**_shapes(args, "args"), **_shapes(kwargs, "kwargs")}
            slowness.begin_step(_LOOP, (id(module), module.training, torch.is_grad_enabled()), shapes)
