"""Lets a strategy notice a script's own calls of ``torch.distributed``."""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from lightning.fabric.utilities.rank_context import _collectives

_KINDS = ("all", "_all", "reduce", "_reduce", "broadcast", "gather", "scatter", "barrier")


def _notice_collectives() -> None:
    """A group that is written in Python has its own methods."""
    for cls in {dist.ProcessGroup, type(dist.group.WORLD)}:
        for name, method in list(vars(cls).items()):
            if name.startswith(_KINDS) and callable(method):
                setattr(cls, name, _noticed(name, getattr(cls, name)))


def _noticed(name: str, method: Callable) -> Callable:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        _collectives.enter(f"torch.distributed's {name}")
        return method(*args, **kwargs)

    return call
