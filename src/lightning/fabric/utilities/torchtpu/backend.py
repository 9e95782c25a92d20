"""TorchTPU as a backend of the supervised launcher."""

import itertools
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Optional

import torch
import torch.distributed as dist
from typing_extensions import override

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies.launchers.supervised.backend import _Backend, _Place
from lightning.fabric.strategies.launchers.supervised.forking import _fork_workers
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.utilities.distributed import _set_num_threads_if_needed
from lightning.fabric.utilities.torchtpu.collectives import _broadcast_object, _meet
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.joining import _join_ranks
from lightning.fabric.utilities.torchtpu.patches.seeds import _device_seeds
from lightning.fabric.utilities.torchtpu.runtime import _device, _refuse_running_runtime

_launches = itertools.count(1)
_PORTS_OF_A_POD = 50


def _meeting_variables(hosts: int) -> dict[str, str]:
    """Where the ranks of the next launch meet, and which host this is."""
    _refuse_running_runtime()
    if hosts == 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            return {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    indices = map(os.environ.get, ("NODE_RANK", "GROUP_RANK", "TPU_WORKER_ID", "JOB_COMPLETION_INDEX"))
    index, names = next(filter(None, indices), None), os.environ.get("TPU_WORKER_HOSTNAMES")
    if index is None or not names:
        raise RuntimeError(
            f"To launch on {hosts} hosts, list them all in `TPU_WORKER_HOSTNAMES`, and set `NODE_RANK` to this host's"
            " place in that list."
        )
    # Hosts launch in step, but one may begin the next launch while rank 0 of the last still listens
    port = int(os.environ.get("MASTER_PORT", 29500)) + 1 + next(_launches) % _PORTS_OF_A_POD
    address = os.environ.get("MASTER_ADDR", names.partition(",")[0])
    return {"NODE_RANK": index, "MASTER_ADDR": address, "MASTER_PORT": str(port)}


class _TorchTPUBackend(_Backend):
    name = "TorchTPU"
    stall_variable = "PL_XLA_STALL_TIMEOUT"

    def __init__(self, size: int, hosts: int, timeout: Optional[timedelta]) -> None:
        self.size, self._hosts, self._timeout = size, hosts, timeout
        self._variables = _meeting_variables(hosts)

    @override
    def spawn(self, run_rank: Callable[[], None], fail: Callable[[BaseException, int, int], None]) -> None:
        os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # a `torchrun` may have started one process for each host
        os.environ.update(self._variables)
        _fork_workers(self.size, self._join, run_rank, fail)

    def _join(self, index: int) -> None:
        os.environ["LOCAL_RANK"] = str(index)
        _set_num_threads_if_needed(self.size)
        environment = LightningEnvironment()
        environment.set_global_rank(environment.node_rank() * self.size + index)
        environment.set_world_size(self._hosts * self.size)
        _join_ranks(environment, self.size, self._timeout)
        torch.empty(0, device=_device())  # opens the chip

    @override
    def place(self) -> _Place:
        return _Place(dist.get_rank(), int(os.environ["LOCAL_RANK"]), dist.get_world_size())

    @override
    def enter_rank(self, job: _Job) -> _Job:
        _device_seeds.enter_rank(dist.get_rank(), job.device_seed)
        return job

    @override
    def barrier(self, name: str) -> None:
        _meet(f"barrier({name!r})")

    @override
    def broadcast(self, obj: Any) -> Any:
        return _broadcast_object(obj, src=0)

    gather = staticmethod(_gather_objects)
