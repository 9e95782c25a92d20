"""Finds the stages and steps of a Fabric script, whose loops are the user's own, and ends them early.

Each ``for`` over a loader that Fabric has set up is a stage. It ends after the first steps, and after one step when it
runs again. Training that goes on regardless is abandoned.
"""

import dis
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from lightning_tpu.check.records import Notice
from lightning_tpu.check.script.timeline import timeline
from lightning_tpu.check.script.wrapping import around
from lightning_tpu.edits.fabric.utilities.slowness.user_line import _origin

_FURTHER_EPOCHS = 10  # so that what follows a short training is reached too
_OUTSIDE_LOOPS = "fabric"


class _Enough(SystemExit):
    """Ends the launched function, or the script if there is none."""


class _Progress:
    def __init__(self) -> None:
        self.loops = 0  # that are open
        self.backwards = self.updates = 0
        self.first_optimizer: Any = None  # outside loops, each of its steps is one of the script's


_progress = _Progress()


def install(package: str) -> None:
    @around(f"{package}.fabric:Fabric._wrap_and_launch")
    def launch(original: Callable, *args: Any, **kwargs: Any) -> Any:
        global _progress
        _progress = _Progress()
        timeline.start_run(_OUTSIDE_LOOPS)
        return original(*args, **kwargs)

    @around(f"{package}.fabric:Fabric._wrap_with_setup")
    def run(original: Callable, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except _Enough:
            return None
        finally:
            timeline.stop_steps()

    @around(f"{package}.fabric:Fabric.backward")
    def backward(original: Callable, *args: Any, **kwargs: Any) -> None:
        _progress.backwards += 1
        original(*args, **kwargs)

    @around(f"{package}.wrappers:_FabricOptimizer.step")
    def update(original: Callable, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(optimizer, *args, **kwargs)
        _progress.updates += 1
        if not _progress.loops:
            _end_step_outside_loops(optimizer)
        return result

    @around(f"{package}.wrappers:_FabricDataLoader.__iter__")
    def iterate(original: Callable, loader: Any) -> Iterator:
        return _first_batches(original(loader))


def _end_step_outside_loops(optimizer: Any) -> None:
    if _progress.first_optimizer is None:
        _progress.first_optimizer = optimizer
        timeline.start_steps(_OUTSIDE_LOOPS, in_users_loop=True)
    if optimizer is _progress.first_optimizer:
        if timeline.steps >= timeline.records.steps:  # a loop of just that many steps has been left to end by itself
            _abandon()
        timeline.end_step()


def _first_batches(batches: Iterator) -> Iterator:
    line = _line_of_for(sys._getframe(1))
    if not line:  # `next()` would raise where the data ends early
        yield from batches
        return
    outer, progress = timeline.stage.name, _progress
    timeline.start_steps(f"loop at {line}", in_users_loop=True)
    progress.loops += 1
    try:
        backwards, updates = progress.backwards, progress.updates
        for batch in batches:
            if timeline.steps >= timeline.records.steps + (0 if timeline.is_hollow else _FURTHER_EPOCHS):
                _abandon()
            yield batch
            if progress.updates > updates or progress.backwards == backwards:  # or else gradients are accumulating
                timeline.end_step()
                if timeline.steps >= timeline.records.steps:
                    return
            backwards, updates = progress.backwards, progress.updates
    finally:
        progress.loops -= 1
        timeline.start_steps(outer, in_users_loop=True)


def _line_of_for(frame: FrameType | None) -> str:
    """Empty unless the user's innermost frame is asking for an item of a ``for``."""
    line = _origin(frame).user
    while frame is not None and (frame.f_code.co_filename, frame.f_lineno) != line:
        frame = frame.f_back
    if frame is None or frame.f_code.co_code[frame.f_lasti] != dis.opmap["FOR_ITER"]:
        return ""
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _abandon() -> None:
    text = f"Fabric's code was ended after {timeline.steps} steps of one loop. What follows that loop was not checked."
    timeline.records.write(Notice("abandoned", text))
    raise _Enough(0)
