"""Brings objects to rank 0 where all ranks share a host, which needs neither the devices nor padding."""

import pickle
from collections.abc import Collection
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.board import _own_board, _own_progress, _tick
from lightning.fabric.strategies.launchers.supervised.worker import _Launch
from lightning.fabric.utilities.tensor_pickler import _to_bytes


def _gather_on_host(obj: Any, name: str, skip: Collection[int] = ()) -> Optional[list[Any]]:
    """Returns every rank's object on rank 0, in rank order and with tensors on the CPU, and ``None`` elsewhere.

    A sender waits only while its socket is full, so it can't get far ahead of rank 0.

    Args:
        obj: What this rank contributes.
        name: For stall reports.
        skip: Ranks that don't make this call, and whose entries are ``None``.

    """
    import torch_xla
    import torch_xla.runtime as xr

    progress, launch = _own_progress(), _Launch.current
    assert progress is not None
    assert launch is not None
    _tick(name)
    torch_xla.sync()  # other ranks may be waiting for a collective that is pending here
    data = _to_bytes(obj)
    if progress.rank != 0:
        launch.links_to_rank_zero[xr.local_ordinal()][1].send(pickle.PickleBuffer(data))
        return None
    links = {other.rank: link for other, (link, _) in zip(_own_board().ranks, launch.links_to_rank_zero)}
    received = [pickle.loads(data)]  # noqa: S301
    for rank in range(1, len(links)):
        received.append(None if rank in skip else pickle.loads(links[rank].receive()[0]))  # noqa: S301
    return received
