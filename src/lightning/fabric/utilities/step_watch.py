"""Tells a strategy where steps begin and end, so that it can explain why they are slow."""

from collections.abc import Hashable
from typing import Any

from torch.nn import Module


class _StepWatch:
    """A strategy owns one. This base watches nothing."""

    def reset(self) -> None:
        """A run starts or ends."""

    def begin_step(self, stage: str, source: Hashable, batch: Any) -> None:
        """Ends the step before it too. Steps are compared with those of the same ``stage`` and ``source``."""

    def end_step(self) -> None:
        """What follows belongs to no step."""

    def end_epoch(self, stage: str) -> None:
        """The latest step of each of the stage's sources was its last."""

    def watch_loader(self, loader: Any) -> None:
        """Makes a step of each batch of a loader that Fabric has set up."""

    def on_forward(self, module: Module, args: tuple, kwargs: dict[str, Any]) -> None:
        """In a loop that uses no such loader, each call of a module that Fabric has set up is a step."""
