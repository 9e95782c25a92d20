"""Changes the classes of a job's loggers, in a worker process only."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from lightning.fabric.utilities.rank_zero import rank_zero_only

_WRITING_METHODS = ("log_metrics", "log_hyperparams", "log_graph", "after_save_checkpoint", "save", "finalize")


def _redirect_loggers(launch: Any) -> None:
    for cls in {type(logger) for logger in launch.loggers.loggers}:
        _redirect(cls, launch.loggers)


def _redirect(cls: Any, launched: Any) -> None:
    has_remote = any(type(logger) is cls and id(logger) in launched.remote for logger in launched.loggers)

    def redirected(name: str, method: Callable) -> Callable:
        @functools.wraps(method)
        def call(logger: Any, *args: Any, **kwargs: Any) -> Any:
            if rank_zero_only.rank != 0 and name in _WRITING_METHODS:
                return None
            if rank_zero_only.rank == 0 and id(logger) in launched.remote:
                return launched.in_main_process(operator.methodcaller(name, *args, **kwargs), logger)
            return method(logger, *args, **kwargs)

        return call

    for name in dir(cls) if has_remote else _WRITING_METHODS:
        if not name.startswith("_") and inspect.isfunction(inspect.getattr_static(cls, name, None)):
            setattr(cls, name, redirected(name, getattr(cls, name)))

    experiment = getattr(cls, "experiment", None)
    if has_remote and isinstance(experiment, property):

        def remote_experiment(logger: Any) -> Any:
            if rank_zero_only.rank == 0 and id(logger) in launched.remote:
                return _RemoteExperiment(functools.partial(launched.in_main_process, _use_experiment, logger))
            return experiment.__get__(logger)

        cls.experiment = experiment.getter(remote_experiment)


class _RemoteExperiment:
    """Stands for the ``experiment`` of a logger that stays in the main process."""

    def __init__(self, apply: Callable[[Callable], Any]) -> None:
        self._apply = apply

    def __getattr__(self, name: str) -> Any:
        if self._apply(lambda experiment: callable(getattr(experiment, name))):
            return lambda *args, **kwargs: self._apply(operator.methodcaller(name, *args, **kwargs))
        return self._apply(operator.attrgetter(name))

    def __getitem__(self, key: Any) -> Any:
        return self._apply(operator.itemgetter(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operator.methodcaller("__setitem__", key, value))


def _use_experiment(logger: Any, function: Callable) -> Any:
    return function(logger.experiment)
