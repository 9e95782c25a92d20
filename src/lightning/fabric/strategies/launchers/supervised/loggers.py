"""Makes loggers behave across a launch as they do in one process."""

import inspect
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Optional

from torch.nn import Module

from lightning.fabric.loggers.csv_logs import CSVLogger
from lightning.fabric.loggers.tensorboard import TensorBoardLogger
from lightning.fabric.strategies.launchers.supervised.channel import _Channel, _pack_error, _unpack_error
from lightning.fabric.strategies.launchers.supervised.hand_back import _apply_changes, _Table
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.pickling import _Classes, _dumps, _is_resource, _loads, _Pickled
from lightning.fabric.strategies.launchers.supervised.snapshot import _ATOMS, _Snapshot
from lightning.fabric.strategies.launchers.supervised.watches import _Attributes, _Change, _Unsendable
from lightning.fabric.utilities.rank_zero import rank_zero_only

_THREAD_SEARCH_DEPTH = 5
_THREAD_SEARCH_WIDTH = 10_000
# Once a library has run threads in the main process it may keep native ones, and hang in any later fork
_threaded_classes: weakref.WeakSet[type] = weakref.WeakSet()


class _LaunchedLoggers:
    """Made in the main process before the fork.

    Rank 0 alone uses the loggers, and sends their state back. A logger that has a running thread stays in the main
    process instead, because threads don't survive a fork, and rank 0 calls it there.

    """

    def __init__(self, job: _Job, classes: _Classes) -> None:
        self.loggers = job.loggers
        self._classes = classes
        self._channel: Optional[_Channel] = None
        for logger in self.loggers:
            if isinstance(logger, CSVLogger) and logger._experiment is not None:
                logger.save()  # or both processes would hold the waiting rows
        # Lightning's own loggers say in `__getstate__` how they continue in another process
        self._worker_states = {id(logger): logger.__getstate__() for logger in self.loggers if _is_portable(logger)}
        for logger in self.loggers:
            if _has_running_thread(self._worker_states.get(id(logger), logger), _THREAD_SEARCH_DEPTH, set()):
                _threaded_classes.add(type(logger))
        self.remote = {id(logger) for logger in self.loggers if type(logger) in _threaded_classes}
        modules = [root for root in job.snapshot.roots if isinstance(root, Module)]
        self._known_in_calls = [*classes, *job.snapshot.constants, *modules]
        local = [logger for logger in self.loggers if id(logger) not in self.remote]
        self._snapshot = _Snapshot(local, [*job.snapshot.constants, *job.snapshot.roots], is_connection=_is_resource)

    def enter_process(self) -> None:
        """Prepares a worker process, before its ranks start."""
        for logger in self._snapshot.roots:
            vars(logger).update(self._worker_states.get(id(logger), {}))
        self._snapshot.mark(again=True)

    def enter_rank(self, channel: _Channel, broadcast: Callable[[Any], Any]) -> None:
        """Gives all ranks the version that rank 0 picks. Returns once every rank has called it."""
        versioned = [logger for logger in self.loggers if isinstance(logger, (CSVLogger, TensorBoardLogger))]
        for logger in (logger for logger in versioned if logger._version is None):
            vars(logger)["_has_picked_version"] = True
        versions = None
        if rank_zero_only.rank == 0:
            self._channel = channel
            versions = [
                self.in_main_process(_claim_version, logger) if id(logger) in self.remote else _claim_version(logger)
                for logger in versioned
            ]
        for logger, version in zip(versioned, broadcast(versions)):
            logger._version = version

    def flush(self, failed: bool) -> None:
        """Writes what is waiting, since a worker ends without running exit handlers."""
        for logger in self.loggers:
            if failed:
                with suppress(Exception):  # the first error is the one to report
                    logger.finalize("failed")
            elif isinstance(logger, TensorBoardLogger):
                if logger._experiment is not None:
                    logger.experiment.flush()
            elif isinstance(logger, CSVLogger) and logger._experiment is not None:
                logger.save()

    def collect(self, essentials_only: bool = False) -> _Pickled:
        """Packs the loggers' state. The essentials keep a later stage in the same folder and file."""
        if not self._snapshot.roots:
            return _dumps([], [])
        table, changes = _Table(self._snapshot, self._classes), []
        found, table.known = ({}, table.known) if essentials_only else self._snapshot.changes()
        for index, logger in enumerate(self._snapshot.roots):
            complete = [
                change
                for place in found
                # The main process keeps its own connection
                if place.root == index and not (place.attribute == "_experiment" and id(logger) in self._worker_states)
                for change in found[place]
                if not isinstance(change.contents, _Unsendable)
            ]
            if not essentials_only and table.problem_with(complete) is None:
                changes += complete
                continue
            names = ("_version", "_experiment") if isinstance(logger, CSVLogger) else ("_version",)
            changes += [_Change(_Attributes._write, logger, item) for item in vars(logger).items() if item[0] in names]
        return table.dumps(changes)

    def restore(self, pickled: _Pickled) -> None:
        _apply_changes(_Table(self._snapshot, self._classes).loads(pickled))

    def serve(self, pickled: _Pickled) -> tuple:
        """Runs in the main process a call that rank 0 has made."""
        try:
            function, args = _loads(pickled, self._known_in_calls)
            result = function(*args)
        except Exception as error:
            return None, _pack_error(error, "The logger, in the main process,", self._classes)
        try:
            return _dumps(result, self._known_in_calls), None
        except Exception:  # such as a handle on an upload, which is of no use elsewhere
            return _dumps(None, []), None

    def in_main_process(self, function: Callable, *args: Any) -> Any:
        assert self._channel is not None
        result, error = self._channel.ask("call", _dumps((function, args), self._known_in_calls))
        if error is not None:
            raise _unpack_error(error[0], error[1], self._classes)
        return _loads(result, self._known_in_calls)


def _claim_version(logger: Any) -> Any:
    logger._fs.makedirs(logger.log_dir, exist_ok=True)
    return logger.version


def _is_portable(logger: Any) -> bool:
    owner = str(getattr(getattr(type(logger), "__getstate__", None), "__module__", ""))
    return owner.startswith(("lightning.fabric.", "lightning.pytorch."))


def _has_running_thread(obj: Any, depth: int, seen: set[int]) -> bool:
    if issubclass(type(obj), threading.Thread):
        return obj.is_alive() and obj is not threading.current_thread()
    if depth == 0 or id(obj) in seen or issubclass(type(obj), (*_ATOMS, Module)) or inspect.ismodule(obj):
        return False
    seen.add(id(obj))
    if isinstance(obj, (list, set, deque)):
        children = list(islice(obj, _THREAD_SEARCH_WIDTH))
    else:
        table = obj if isinstance(obj, dict) else getattr(obj, "__dict__", {})
        children = list(islice(dict.values(table) if isinstance(table, dict) else (), _THREAD_SEARCH_WIDTH))
    return any(_has_running_thread(child, depth - 1, seen) for child in children)
