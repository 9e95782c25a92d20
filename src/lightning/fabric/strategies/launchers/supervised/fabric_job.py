"""A function that Fabric launches, as a job."""

from collections.abc import Callable
from typing import Any

from torch.nn import Module
from torch.optim import Optimizer

from lightning.fabric.strategies.launchers.supervised.job import _Job


def _fabric_job(function: Callable, args: tuple, kwargs: dict[str, Any], strategy: Any, is_sharded: bool) -> _Job:
    """Modules and optimizers among the arguments come back, unless a rank holds only a shard of them."""
    from lightning.fabric import Fabric

    caller = getattr(getattr(function, "func", None), "__self__", None)
    fabrics = [caller] if isinstance(caller, Fabric) else []
    stateful = [callback for fabric in fabrics for callback in fabric._callbacks]
    if not is_sharded:
        stateful += [argument for argument in (*args, *kwargs.values()) if isinstance(argument, (Module, Optimizer))]
    loggers = [logger for fabric in fabrics for logger in fabric.loggers]
    return _Job(function, args, kwargs, stateful, [strategy, *fabrics], loggers)
