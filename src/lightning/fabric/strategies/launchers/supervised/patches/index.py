"""The patches of other libraries for a supervised launch, in their order. The main process gets none."""

from enum import Enum, auto

from lightning.fabric.strategies.launchers.supervised.patches import file_systems, logger_classes, notebook, terminal
from lightning.fabric.utilities.patching import _Patch, _Patches

_NO_FORK = "The workers are no longer forked."


class _When(Enum):
    SPAWNER = auto()  # in the process that forks the workers
    WORKER = auto()  # in each worker, before its ranks run
    RANK_ZERO = auto()  # in the worker of rank 0


_PATCHES = _Patches(
    _Patch(
        _When.SPAWNER,
        terminal._break_on_rank_zero,
        reason="The debuggers of several ranks can't share one terminal.",
        upstream="https://github.com/python/cpython/blob/main/Lib/pdb.py",
        until="Never: Python knows nothing of ranks.",
    ),
    _Patch(
        _When.SPAWNER,
        terminal._give_tqdm_a_local_lock,
        reason="tqdm's lock spans processes, and a killed worker would keep it.",
        upstream="https://github.com/tqdm/tqdm/blob/master/tqdm/std.py",
        until=_NO_FORK,
    ),
    _Patch(
        _When.WORKER,
        file_systems._reconnect,
        reason="The connections and the event loop of fsspec's cached file systems don't survive a fork.",
        upstream="https://github.com/fsspec/filesystem_spec/blob/master/fsspec/asyn.py",
        until="fsspec reconnects in a fork.",
    ),
    _Patch(
        _When.WORKER,
        notebook._send_to_kernel,
        reason="Jupyter shows a fork's output out of order, after its cell, or not at all.",
        upstream="https://github.com/ipython/ipykernel/blob/main/ipykernel/iostream.py",
        until="The kernel keeps one connection for each fork.",
    ),
    _Patch(
        _When.WORKER,
        logger_classes._redirect_loggers,
        reason="A logger without `@rank_zero_only` would write on every rank, and its threads don't survive a fork.",
        upstream="https://github.com/Lightning-AI/pytorch-lightning/blob/master/src/lightning/fabric/loggers/logger.py",
        until=_NO_FORK,
    ),
    _Patch(
        _When.RANK_ZERO,
        terminal._connect_input,
        reason="`multiprocessing` gives a child an empty input, and a wait at a prompt would count as a stall.",
        upstream="https://github.com/python/cpython/blob/main/Lib/multiprocessing/process.py",
        until=_NO_FORK,
    ),
)
