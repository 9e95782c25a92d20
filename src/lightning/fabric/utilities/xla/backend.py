"""torch_xla as a backend of the supervised launcher."""

from collections.abc import Callable
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.accelerators.xla import XLAAccelerator
from lightning.fabric.strategies.launchers.supervised.backend import _Backend, _Place
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.fabric.utilities.xla.collectives import _graph
from lightning.fabric.utilities.xla.device import _is_runtime_running, _seed_xla_devices
from lightning.fabric.utilities.xla.first_use import _describe_first_use
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects, _named_barrier
from lightning.fabric.utilities.xla.patches.alike_graphs import _can_hash, _graphs
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.start_up import _drop_presets
from lightning.fabric.utilities.xla.two_ranks.siblings import _SharedProcess
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process


class _XLABackend(_Backend):
    name = "XLA"
    stall_variable = "PL_XLA_STALL_TIMEOUT"
    # `xmp.spawn` pickles its function, so the real one reaches the workers here
    _run_rank: Callable[[], None]

    def __init__(self, num_ranks: int) -> None:
        _refuse_running_runtime()
        self.size = max(num_ranks, XLAAccelerator.auto_device_count())
        self._shared_process = _SharedProcess()

    @override
    def spawn(self, run_rank: Callable[[], None], fail: Callable[[BaseException, int, int], None]) -> None:
        import torch_xla.distributed.xla_multiprocessing as xmp

        _drop_presets()
        _PATCHES.apply(_When.SPAWN, fail)
        _can_hash()  # once for all workers
        _XLABackend._run_rank = run_rank
        xmp.spawn(_run_rank, start_method="fork")

    @override
    def place(self) -> _Place:
        import torch_xla.runtime as xr

        return _Place(xr.global_ordinal(), xr.local_ordinal(), xr.world_size())

    @override
    def enter_rank(self, job: _Job) -> _Job:
        rank = self.place().rank
        if _shares_process():
            job = self._shared_process.enter(rank, job)
        else:
            rank_zero_only.rank = rank
        _seed_xla_devices(job.device_seed)
        return job

    @override
    def has_pending_collectives(self) -> bool:
        return _graph.has_pending_collectives or _graphs.holds_collective

    @override
    def flush(self) -> None:
        import torch_xla

        torch_xla.sync()

    @override
    def barrier(self, name: str) -> None:
        _named_barrier(name)

    @override
    def broadcast(self, obj: Any) -> Any:
        return _broadcast_object(obj, src=0)

    gather = staticmethod(_gather_objects)


def _next_backend(num_ranks: int) -> Optional[_XLABackend]:
    """That of the next launch, or ``None`` if this process runs the job itself."""
    return None if _is_script_rank() or num_ranks == 1 else _XLABackend(num_ranks)


def _refuse_running_runtime() -> None:
    if _is_runtime_running():
        raise RuntimeError(
            "Runtime is already initialized: this process holds the XLA devices, so it can't start workers on them."
            f" {_describe_first_use()} Restart the process or the notebook's kernel, and use the devices only in"
            " Lightning's hooks or the launched function. Or go on in this process with `devices=1`."
        )


def _run_rank(_index: int) -> None:
    _XLABackend._run_rank()
