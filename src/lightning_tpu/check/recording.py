"""Runs the script, and collects what its processes record."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.check.records import Graph, Notice, Records, Stage, Step
from lightning_tpu.emulator.environment import Settings, offline_variables
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import end_session
from lightning_tpu.processes import end_with_parent

_POLL_INTERVAL = 0.1  # seconds
_TRACKERS_OFFLINE = {"WANDB_MODE": "offline", "COMET_START_ONLINE": "0", "NEPTUNE_MODE": "debug"}


@dataclass
class Recording:
    """``status`` is the script's exit status, or 0 if it was ended because a graph can't fit."""

    records: Records
    stages: dict[Stage, None] = field(default_factory=dict)  # in order
    graphs: list[Graph] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    status: int = 0
    was_abandoned_last: bool = False  # whether no step has followed a launched function that was ended early

    def update(self, say: Callable[[str], None]) -> None:
        for record in self.records.read_new():
            if not isinstance(record, Notice):
                self.stages[record.stage] = None
            if isinstance(record, Graph):
                self.graphs.append(record)
            elif isinstance(record, Step):
                self.steps.append(record)
                self.was_abandoned_last = False
                if record.number == 1:
                    say(f"Recording {record.stage.name}")
            else:
                self.notices.append(record)
                self.was_abandoned_last |= record.kind == "abandoned"

    @property
    def has_outgrown_target(self) -> bool:
        """Whether a run has a graph that can't fit, and has also shown the full size of a step."""
        runs = {graph.stage.run for graph in self.graphs if graph.least_memory > self.records.target.memory}
        steps = (step for step in self.steps if step.stage.run in runs and step.stage.name != "validation in fit")
        return any(step.number >= min(2, self.records.steps) for step in steps)


def record(records: Records, command: list[str], scratch: Path, say: Callable[[str], None]) -> Recording:
    """The script's output goes to the standard error. No process of it is left, whatever happens."""
    if not (records.allows_writes and records.allows_network):
        command = [sys.executable, "-m", "lightning_tpu.check.sandbox", str(scratch), *command]
    recording = Recording(records)
    process = subprocess.Popen(
        command, env=_environment(records), stdout=2, start_new_session=True, preexec_fn=end_with_parent
    )
    try:
        while process.poll() is None and not recording.has_outgrown_target:
            time.sleep(_POLL_INTERVAL)
            recording.update(say)
        recording.status, was_ended = process.poll() or 0, process.returncode is None
    finally:
        while end_session(process.pid, patience=0):
            time.sleep(0.01)
        process.wait()
    recording.update(say)
    if was_ended:
        text = "The script was ended soon after the first graph that can't fit, as it would be on a TPU."
        recording.notices.append(Notice("note", text))
    return recording


def _environment(records: Records) -> dict[str, str]:
    target = records.target
    variables = {
        **os.environ,
        **Settings(Topology(target.name, 1, target.local_chips, target.devices_per_chip)).variables(),
        **offline_variables(target.accelerator_type),
        **({} if records.allows_writes and records.allows_network else _TRACKERS_OFFLINE),
        **({} if records.allows_network else {"HF_HUB_OFFLINE": "1"}),  # its cache then serves without a wait
        **records.variables(),
        # Each instruction then knows the lines that have traced it
        "XLA_IR_DEBUG": "1",
        "XLA_HLO_DEBUG": "1",
        "XLA_METRICS_SAMPLES": "1",  # they are copied whenever a count is read
        "PL_XLA_CACHE_GB": "0",  # or a graph that an earlier run has compiled would not be recorded
        "PYTHONUNBUFFERED": "1",
    }
    # The emulator's settings for the CPU runtime serve, but not its ranks
    for name in (EMULATE_VARIABLE, "XLA_PERSISTENT_CACHE_PATH"):
        variables.pop(name, None)
    return variables
