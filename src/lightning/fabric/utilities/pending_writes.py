"""Waits for the checkpoints that a plugin writes in the background."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lightning.fabric.plugins import CheckpointIO


def _finish_writes(plugin: Any) -> None:
    """Waits for an ``AsyncCheckpointIO`` and raises its error. Its next write starts a new thread."""
    while isinstance(plugin, CheckpointIO):
        if getattr(plugin, "_executor", None) is not None and hasattr(plugin, "_base_checkpoint_io_configured"):
            plugin.teardown()
        plugin = getattr(plugin, "_checkpoint_io", None)


def _finishing_writes(function: Callable, strategy: Any) -> Callable:
    """Prepares a launch. A fork would get the plugin without its thread, and a worker ends without waiting for one."""
    _finish_writes(strategy._checkpoint_io)
    return partial(_call_and_finish, function, strategy)


def _call_and_finish(function: Callable, strategy: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        _finish_writes(strategy._checkpoint_io)
