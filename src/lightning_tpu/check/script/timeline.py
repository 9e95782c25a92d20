"""Knows which stage and step this process is in, and records each step as it ends."""

import traceback
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_tpu.check.records import Graph, Records, Stage, Step
from lightning_tpu.check.script.costs import CostMeter
from lightning_tpu.edits.fabric.utilities.slowness.user_line import _Line


class Timeline:
    def __init__(self) -> None:
        self.records = Records.from_environment()
        self.stage = Stage(uuid.uuid4().hex, "script")
        self.callers: set[_Line] = set()  # the lines that have started a Trainer's run
        self.is_hollow = False  # whether a graph has been too large to run
        self._steps: Counter[Stage] = Counter()
        self._meter = CostMeter()
        self._compiled: list[str] = []
        self._follows_step = False

    @property
    def steps(self) -> int:
        """How many the current stage has finished."""
        return self._steps[self.stage]

    def start_run(self, name: str) -> None:
        self.stage = Stage(uuid.uuid4().hex, name)

    @contextmanager
    def trainer_run(self, name: str) -> Iterator[None]:
        outer = self.stage, self.callers
        self.callers = {_Line(frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()}
        self.start_run(name)
        try:
            yield
        finally:
            self.stop_steps()
            self.stage, self.callers = outer

    def start_steps(self, name: str, in_users_loop: bool = False) -> None:
        """A pass over some data begins, or goes on after another."""
        self.stage, self._compiled, self._follows_step = Stage(self.stage.run, name), [], False
        self._meter.start(with_callers=in_users_loop)

    def stop_steps(self) -> None:
        self._meter.stop()

    def end_step(self) -> None:
        self._steps[self.stage] += 1
        self.records.write(Step(self.stage, self.steps, self._follows_step, self._meter.take(), self._compiled))
        self._compiled, self._follows_step = [], True

    def add_graph(self, graph: Graph) -> None:
        self._compiled.append(graph.digest)
        self.records.write(graph)


timeline = Timeline()
