"""torch_xla as a backend of the supervised launcher."""

from collections.abc import Callable
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.accelerators.xla import XLAAccelerator
from lightning.fabric.strategies.launchers.supervised.backend import _Backend, _Place
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.fabric.utilities.xla.device import _is_runtime_running, _seed_xla_devices
from lightning.fabric.utilities.xla.first_use import _describe_first_use
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects, _named_barrier
from lightning.fabric.utilities.xla.start_up import _drop_presets, _start_runtime
from lightning.fabric.utilities.xla.two_ranks.siblings import _SharedProcess
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process


class _XLABackend(_Backend):
    name = "XLA"
    stall_variable = "PL_XLA_STALL_TIMEOUT"
    # `xmp.spawn` pickles its functions, so the real ones reach the workers here
    _run_rank: Callable[[], None]
    _start_process: Callable[[int, int], None]

    def __init__(self, num_ranks: int) -> None:
        _refuse_running_runtime()
        self.size = max(num_ranks, XLAAccelerator.auto_device_count())
        self._shared_process = _SharedProcess()

    @override
    def spawn(self, run_rank: Callable[[], None], fail: Callable[[BaseException, int, int], None]) -> None:
        import torch_xla.distributed.xla_multiprocessing as xmp
        from torch_xla._internal import pjrt

        initialize = pjrt.initialize_multiprocess

        def start_process(index: int, count: int) -> None:
            try:
                _start_runtime(index, count, initialize)
            except Exception as error:  # `xmp.spawn` would show it when all have ended, and the others wait for it
                fail(error, index, count)

        _drop_presets()
        _XLABackend._run_rank, _XLABackend._start_process = run_rank, start_process
        pjrt.initialize_multiprocess = _start_process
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
    def flush(self) -> None:
        import torch_xla

        torch_xla.sync()

    @override
    def barrier(self, name: str) -> None:
        _named_barrier(name)

    @override
    def broadcast(self, obj: Any) -> Any:
        return _broadcast_object(obj, src=0)

    @override
    def gather(self, obj: Any, name: str, receive: bool = True) -> Optional[list[Any]]:
        return _gather_objects(obj, name, receive)


def _refuse_running_runtime() -> None:
    if _is_runtime_running():
        raise RuntimeError(
            "Runtime is already initialized: this process holds the XLA devices, so it can't start workers on them."
            f" {_describe_first_use()} Restart the process or the notebook's kernel, and use the devices only in"
            " Lightning's hooks or the launched function. Or go on in this process with `devices=1`."
        )


def _start_process(index: int, count: int) -> None:
    _XLABackend._start_process(index, count)


def _run_rank(_index: int) -> None:
    _XLABackend._run_rank()
