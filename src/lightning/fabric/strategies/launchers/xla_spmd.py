"""Runs a sharded job in one worker, since a process that has used torch_xla's SPMD mode can't leave it."""

from collections.abc import Callable
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.backend import _Backend, _Place
from lightning.fabric.strategies.launchers.supervised.forking import _fork_workers
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.launcher import _SupervisedLauncher
from lightning.fabric.utilities.xla.backend import _refuse_running_runtime, _XLABackend
from lightning.fabric.utilities.xla.device import _seed_xla_devices
from lightning.fabric.utilities.xla.spmd import _use_spmd


class _SPMDLauncher(_SupervisedLauncher):
    def _start_script_ranks(self) -> bool:
        _use_spmd()
        return True

    @override
    def _backend(self) -> Optional[_Backend]:
        import torch_xla.runtime as xr

        if xr.is_spmd():
            return None
        _refuse_running_runtime()
        return _SPMDBackend()


class _SPMDBackend(_Backend):
    name, stall_variable, size = _XLABackend.name, _XLABackend.stall_variable, 1

    @override
    def spawn(self, run_rank: Callable[[], None], fail: Callable[[BaseException, int, int], None]) -> None:
        _fork_workers(1, lambda _index: _use_spmd(), run_rank, fail)

    @override
    def place(self) -> _Place:
        return _Place(rank=0, local_rank=0, world_size=1)

    @override
    def enter_rank(self, job: _Job) -> _Job:
        _seed_xla_devices(job.device_seed)
        return job

    @override
    def barrier(self, name: str) -> None:
        import torch_xla

        torch_xla.sync()

    @override
    def broadcast(self, obj: Any) -> Any:
        return obj

    @override
    def gather(self, obj: Any, name: str, receive: bool = True) -> Optional[list[Any]]:
        return [obj] if receive else None
