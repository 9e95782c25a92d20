"""Lets the XLA strategies use a ``CheckpointIO`` that knows nothing of XLA."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from lightning.fabric.plugins import CheckpointIO, XLACheckpointIO
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.host_copy import _save_from_host


def _get_plugin(strategy: Any) -> CheckpointIO:
    """``XLACheckpointIO`` stands in for a missing plugin, also inside one that wraps another."""
    plugin = strategy._checkpoint_io
    if plugin is None:
        return XLACheckpointIO()
    if getattr(plugin, "_base_checkpoint_io_configured", True) is False:
        plugin.checkpoint_io = XLACheckpointIO()
    return plugin


def _set_plugin(strategy: Any, plugin: Optional[CheckpointIO]) -> None:
    strategy._checkpoint_io = plugin


# The `checkpoint_io` of every XLA strategy
_ANY_CHECKPOINT_IO: Any = property(_get_plugin, _set_plugin)


def _saving_from_host(strategy: Any) -> AbstractContextManager:
    """Inside, the strategy's plugin is given checkpoints on the CPU. So a thread of its own never reads the device."""
    if getattr(strategy.checkpoint_io, "_saves_shards", False) is True:  # it reads one at a time
        return nullcontext()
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
