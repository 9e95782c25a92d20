"""Compares numbers between ranks that share no memory, as on a pod or under ``torchrun``, without the devices.

Rank 0 listens on the address at which the runtime's own processes reach its host, until the others have connected.

"""

import secrets
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Optional

from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects
from lightning.fabric.utilities.xla.start_up import _noted_host_index

_CONNECT_TIMEOUT = 10  # seconds
_PATIENCE = 2
_TOKEN_SIZE = 32  # bytes, which only the ranks know, through the devices


class _Peers(threading.local):
    # Rank 0 has all others, and those have rank 0. There are none if some rank could not connect.
    connections: Optional[dict[int, Connection]] = None


_peers = _Peers()


def _are_alike_over_sockets(numbers: tuple[int, ...], on_delay: Callable[[], None]) -> list[bool]:
    """For each number, whether all ranks are known to have the same. The first call runs collectives."""
    if _peers.connections is None:
        _peers.connections = _connect()
    if not (peers := _peers.connections):
        return [False] * len(numbers)

    def receive(rank: int) -> bytes:
        try:
            if not peers[rank].poll(_PATIENCE):
                on_delay()
            return peers[rank].recv_bytes()
        except (EOFError, OSError):
            raise RuntimeError(f"Rank {rank} has ended, while others wait for it in a collective.") from None

    layout = struct.Struct(f"<{len(numbers)}q")
    if 0 in peers:
        _send(peers, layout.pack(*numbers))
        return list(map(bool, receive(0)))
    answers = [len(set(its)) == 1 for its in zip(numbers, *map(layout.unpack, map(receive, peers)))]
    _send(peers, bytes(answers))
    return answers


def _send(peers: dict[int, Connection], data: bytes) -> None:
    for peer in peers.values():
        with suppress(OSError):  # the next `receive` tells
            peer.send_bytes(data)


def _connect() -> dict[int, Connection]:
    import torch_xla.runtime as xr

    rank, size = xr.global_ordinal(), xr.world_size()
    server = invitation = None
    sockets = {}
    with ExitStack() as stack:
        if rank == 0:
            with suppress(OSError):
                server = stack.enter_context(socket.create_server((host := _own_address(), 0), backlog=size))
                invitation = (host, server.getsockname()[1]), secrets.token_bytes(_TOKEN_SIZE)
        address, token = _broadcast_object(invitation, src=0) or (None, b"")
        if address is not None and rank != 0:
            with suppress(OSError):
                sockets[0] = stack.enter_context(socket.create_connection(address, _CONNECT_TIMEOUT))
                sockets[0].sendall(token + rank.to_bytes(4, "little"))
        if not all(_gather_objects(bool(server or sockets), "connection of the ranks") or []):
            rank_zero_warn("The ranks can't reach rank 0's host, so each collective takes a graph of its own.")
            return {}
        while server is not None and len(sockets) < size - 1:
            visitor = stack.enter_context(server.accept()[0])
            visitor.settimeout(_CONNECT_TIMEOUT)
            with suppress(OSError):
                if secrets.compare_digest((greeting := visitor.recv(_TOKEN_SIZE + 4))[:_TOKEN_SIZE], token):
                    sockets[int.from_bytes(greeting[_TOKEN_SIZE:], "little")] = visitor
        return {other: _as_connection(peer) for other, peer in sockets.items()}


def _own_address() -> str:
    import torch_xla.runtime as xr
    from torch_xla._internal import tpu

    if xr.world_size() == xr.local_device_count():
        return "127.0.0.1"
    return tpu.get_worker_ips()[xr.host_index() if (index := _noted_host_index()) is None else index]


def _as_connection(peer: socket.socket) -> Connection:
    peer.setblocking(True)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(peer.detach())
