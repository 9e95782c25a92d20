"""Follows rank 0's steps, and warns once if they keep compiling, reading from the device or falling back to the CPU."""

import os
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Optional

import torch
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.fabric.utilities.slowness.bursts import _Bursts
from lightning.fabric.utilities.slowness.compilations import _Compilations
from lightning.fabric.utilities.slowness.habits import _Habits
from lightning.fabric.utilities.slowness.shapes import _Shapes, _shapes
from lightning.fabric.utilities.slowness.trips import _Recorder
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning.fabric.utilities.warnings import PossibleUserWarning

_SWITCH = "PL_XLA_SLOWNESS_WARNINGS"
_LOOP = "The loop"


class _Step(NamedTuple):
    series: _Compilations
    shapes: _Shapes
    start: float


class _Slowness(ABC):
    """What a rank knows of its steps. Those of one stage and source are a series, and should be alike."""

    hint = ""  # how the runtime can show why it compiles

    def __init__(self) -> None:
        self._bursts = _Bursts(self._count_compilations, _warn)
        self._series: dict[str, dict[Hashable, _Compilations]] = defaultdict(
            lambda: defaultdict(lambda: _Compilations(self.hint))
        )
        self._step: Optional[_Step] = None
        self._has_warned_of_compiling = False
        self._habits: dict[tuple[str, Hashable], _Habits] = defaultdict(_Habits)
        self._recording: Optional[tuple[str, _Habits, _Recorder]] = None
        self._named_lines: set = set()
        # The latest batch of each of Fabric's loaders that is being read, as by `zip`
        self.open_batches: dict[Hashable, _Shapes] = {}

    def begin_step(self, stage: str, source: Hashable, shapes: _Shapes, has_end: bool = True) -> None:
        """Without ``has_end``, the last step would take in all that the script does after its loop."""
        self.end_step()
        if has_end:
            self._bursts.begin_step(stage, self._most_graphs(may_train=stage in ("Training", _LOOP)))
        series = self._series[stage][source]
        self._warn_of_compiling(stage, series.before_step())
        self._step = _Step(series, shapes, time.perf_counter())
        habits = self._habits[stage, source]
        if habits.wants_next_step() and (recorder := self._new_recorder()):
            self._recording = stage, habits, recorder
            recorder.start()

    def end_step(self) -> None:
        step, self._step = self._step, None
        self._bursts.end_step()
        seconds = self._new_compile_seconds()
        if step is not None and not self._has_warned_of_compiling:
            own_seconds = None if seconds is None else min(seconds, time.perf_counter() - step.start)
            step.series.add_step(step.shapes, own_seconds)
        if self._recording is not None:
            (stage, habits, recorder), self._recording = self._recording, None
            recorder.stop()
            for message in habits.add_step(recorder.trips, self._named_lines):
                _warn(f"{stage} {message}")

    def end_epoch(self, stage: str, only: Optional[Hashable] = None) -> None:
        self.end_step()
        for source, series in self._series[stage].items():
            if only in (None, source):
                self._warn_of_compiling(stage, series.end_epoch())

    def _new_recorder(self) -> Optional[_Recorder]:
        return _Recorder()

    @abstractmethod
    def _count_compilations(self) -> int:
        """Of the process. A graph that was loaded from the disk doesn't count. Any thread may ask."""

    @abstractmethod
    def _most_graphs(self, may_train: bool) -> int:
        """What the first step of a large but ordinary model stays under."""

    @abstractmethod
    def _new_compile_seconds(self) -> Optional[float]:
        """At most how long this rank has compiled since the last call, or ``None`` if it has not."""

    def _warn_of_compiling(self, stage: str, cause: Optional[str]) -> None:
        if cause is not None and not self._has_warned_of_compiling:
            self._has_warned_of_compiling = True
            _warn(f"{stage} keeps compiling: {cause}")


class _Watching(threading.local):
    # What is known of the rank's steps: `None` before the first, and `False` on a rank that doesn't watch
    slowness: Any = None


_watching = _Watching()


def _warn(message: str) -> None:
    warnings.warn(f"{message} `{_SWITCH}=0` turns this warning off.", PossibleUserWarning, stacklevel=2)


class _SlownessWatch(_StepWatch):
    """It keeps nothing itself, since strategies are copied, pickled and handed back."""

    def __init__(self, kind: type[_Slowness]) -> None:
        self._kind = kind

    def _before_step(self) -> None:
        """On every rank, whether or not it watches."""

    def slowness(self) -> Optional[_Slowness]:
        """That of the calling rank, if it watches."""
        if _watching.slowness is None:
            if (value := os.environ.get(_SWITCH) or "1") not in ("0", "1"):
                raise ValueError(f"`{_SWITCH}` must be 0, to turn the warnings of slow steps off, or 1. Got {value!r}.")
            _watching.slowness = value == "1" and rank_zero_only.rank == 0 and self._kind()
        return _watching.slowness or None

    @override
    def reset(self) -> None:
        self.end_step()
        _watching.slowness = None

    @override
    def begin_step(self, stage: str, source: Hashable, batch: Any) -> None:
        self._before_step()
        if slowness := self.slowness():
            slowness.begin_step(stage, source, _shapes(batch, "batch"))

    @override
    def end_step(self) -> None:
        if _watching.slowness:
            _watching.slowness.end_step()

    @override
    def end_epoch(self, stage: str) -> None:
        if _watching.slowness:
            _watching.slowness.end_epoch(stage)

    @override
    def watch_loader(self, loader: Any) -> None:
        # The wrappers import the strategies, which import this module
        from lightning.fabric.utilities.slowness.loader import _WatchedDataLoader
        from lightning.fabric.wrappers import _FabricDataLoader

        if type(loader) is _FabricDataLoader:
            loader.__class__, loader._as_steps = _WatchedDataLoader, self._as_steps

    def _as_steps(self, batches: Iterator, source: Hashable) -> Iterator:
        if not (slowness := self.slowness()):
            for batch in batches:
                self._before_step()
                yield batch
            return
        slowness.end_step()
        try:
            for batch in batches:
                self._before_step()
                own = slowness.open_batches[source] = _shapes(batch, "batch")
                others = [shapes for shapes in slowness.open_batches.values() if shapes is not own]
                slowness.begin_step(_LOOP, source, _joined(own, others))
                yield batch
        finally:
            slowness.open_batches.pop(source, None)
            slowness.end_epoch(_LOOP, source)

    @override
    def on_forward(self, module: Module, args: tuple, kwargs: dict[str, Any]) -> None:
        if torch.compiler.is_compiling():
            return
        self._before_step()
        if (slowness := self.slowness()) and not slowness.open_batches:
            shapes = {**_shapes(args, "args"), **_shapes(kwargs, "kwargs")}
            slowness.begin_step(_LOOP, (id(module), module.training, torch.is_grad_enabled()), shapes, has_end=False)


def _joined(own: _Shapes, others: list[_Shapes]) -> _Shapes:
    joined = dict(own)
    for number, shapes in enumerate(others, 1):
        joined.update(((f"other_loader_{number}_{form}", *keys), shape) for (form, *keys), shape in shapes.items())
    return joined
