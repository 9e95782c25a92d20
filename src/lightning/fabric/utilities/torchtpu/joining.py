"""Makes this process a rank: the variables that the runtime reads when it starts, and the process groups."""

import atexit
import os
import socket
import sys
from datetime import timedelta
from typing import Any, Optional

import torch.distributed as dist

from lightning.fabric.plugins import ClusterEnvironment
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.torchtpu.runtime import _refuse_running_runtime, _tpu

_SLICE_VARIABLES = ("TORCH_TPU_SLICEBUILDER_ADDRESSES", "TORCH_TPU_TOPOLOGY")
_NO_TIME_LIMIT = timedelta(days=1000)  # a rank may compile, or wait at a debugger's prompt
_host_groups: dict[Any, Any] = {}  # by default group


def _host_count() -> int:
    if "LOCAL_WORLD_SIZE" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"])
    return os.environ.get("TPU_WORKER_HOSTNAMES", "").strip(",").count(",") + 1


def _host_group() -> Optional[Any]:
    """A gloo group of all ranks, or ``None`` outside them. TorchTPU's would compile for each size of an object."""
    return _host_groups.get(dist.group.WORLD) if dist.is_available() else None


def _join_ranks(environment: ClusterEnvironment, local_size: int, timeout: Optional[timedelta]) -> None:
    """A script may have made the default group itself."""
    if _host_group() is not None:
        return
    if not dist.is_initialized():
        _join_default_group(environment, local_size, timeout or _NO_TIME_LIMIT)
    _host_groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=_NO_TIME_LIMIT)
    atexit.register(_leave)


def _join_default_group(environment: ClusterEnvironment, local_size: int, timeout: timedelta) -> None:
    rank, size, address = environment.global_rank(), environment.world_size(), environment.main_address
    if not all(name in os.environ for name in ("RANK", *_SLICE_VARIABLES)):
        _refuse_running_runtime()
    if size > local_size and "TORCH_TPU_TOPOLOGY" not in os.environ:
        raise RuntimeError(
            "On several hosts, TorchTPU needs the shape of the whole slice. Set it on each host, as in"
            " `TORCH_TPU_TOPOLOGY=2,2,2` for a v4-16, and list the hosts in `TPU_WORKER_HOSTNAMES`."
        )
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR=address, MASTER_PORT=str(environment.main_port))
    os.environ.update(LOCAL_RANK=str(environment.local_rank()), NODE_RANK=str(environment.node_rank()))
    os.environ["LOCAL_WORLD_SIZE"] = str(local_size)
    # With it, a host's ranks meet in a file named after their parent, and rank 0 may be the parent of the others
    os.environ.pop("TORCH_TPU_DEVICES_PER_HOST", None)
    is_local = address in ("127.0.0.1", "localhost")
    if is_local:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        store = next(dist.rendezvous("env://", timeout=timeout))[0]
    else:
        port = environment.main_port
        listener = socket.create_server((address if is_local else "", port)).detach() if rank == 0 else None
        store = dist.TCPStore(address, port, size, rank == 0, timeout, master_listen_fd=listener)
    store = dist.PrefixStore(f"lightning-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    if rank == 0:  # it picks free ports, so the others must take its choice
        with _overriding(sys, argv=sys.argv[:1]):  # which it would parse for flags of its own
            _tpu().distributed.set_tpu_launch_env(nnodes=size // local_size, nproc_per_node=local_size)
        store.multi_set(list(_SLICE_VARIABLES), [os.environ[name] for name in _SLICE_VARIABLES])
    os.environ.update((name, store.get(name).decode()) for name in _SLICE_VARIABLES)
    # With `device_id`, no gloo group could be made beside this one
    dist.init_process_group("tpu_dist", store=store, rank=rank, world_size=size, timeout=timeout)


def _leave() -> None:
    """While the group exists, TorchTPU's exit hook waits for all ranks, so one that has failed would hang there."""
    if dist.is_initialized():
        dist.destroy_process_group()
