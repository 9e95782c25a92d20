"""Waits for the checkpoints that a plugin writes in the background."""

from collections.abc import Callable
from typing import Any

from lightning.fabric.plugins import CheckpointIO


def _finish_writes(plugin: Any) -> None:
    """Waits for an ``AsyncCheckpointIO`` and raises its error. Its next write starts a new thread."""
    while isinstance(plugin, CheckpointIO):
        if getattr(plugin, "_executor", None) is not None and hasattr(plugin, "_base_checkpoint_io_configured"):
            plugin.teardown()
        plugin = getattr(plugin, "_checkpoint_io", None)


class _FinishingWrites:
    """A launched function that waits for the checkpoints. A worker ends without waiting for its threads."""

    def __init__(self, function: Callable, strategy: Any) -> None:
        self._function, self._strategy = function, strategy
        self.func = getattr(function, "func", None)  # by which the launcher finds the Fabric

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        finally:
            _finish_writes(self._strategy._checkpoint_io)
