"""Lets the XLA strategies use a ``CheckpointIO`` that knows nothing of XLA."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Optional

from lightning.fabric.plugins import CheckpointIO, XLACheckpointIO
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.host_copy import _save_from_host


def _completed(plugin: Optional[CheckpointIO]) -> CheckpointIO:
    """``XLACheckpointIO`` stands in for a missing plugin, also inside one that wraps another."""
    if plugin is None:
        return XLACheckpointIO()
    if getattr(plugin, "_base_checkpoint_io_configured", True) is False:
        plugin.checkpoint_io = XLACheckpointIO()  # type: ignore[attr-defined]
    return plugin


def _saving_from_host(strategy: Any) -> AbstractContextManager:
    """Inside, the strategy's plugin is given checkpoints on the CPU. So a thread of its own never reads the device."""
    return _overriding(strategy, _checkpoint_io=_HostCheckpointIO(strategy.checkpoint_io))


class _HostCheckpointIO:
    def __init__(self, plugin: CheckpointIO) -> None:
        self._plugin = plugin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plugin, name)

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        save = self._plugin.save_checkpoint
        if args:
            _save_from_host(args[0], lambda content: save(content, *args[1:], **kwargs))
        else:
            _save_from_host(kwargs.pop("checkpoint"), lambda content: save(checkpoint=content, **kwargs))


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
