"""Carries collectives between ranks over abstract unix sockets, which leave no file. Rank 0 combines the data."""

import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from lightning_tpu.emulator import EmulatorError

STRICT_VARIABLE = "LIGHTNING_TPU_STRICT_GRAPHS"  # makes a collective in different graphs an error
_CONNECT_TIMEOUT = 120  # seconds

Combine = Callable[[list[bytes]], bytes]


class Link:
    """One rank's end of the interconnect. Once a collective has failed, all later ones fail with the same message."""

    def __init__(self, address: str, rank: int, world_size: int) -> None:
        self._address = f"\0{address}"
        self._rank = rank
        self._world_size = world_size
        self._peers: dict[int, Connection] = {}
        self._failure = ""
        self._has_warned = False

    def connect(self) -> None:
        """Wait for all other ranks, as a TPU's runtime does when it starts."""
        if self._rank == 0:
            self._accept_peers()
            return
        deadline = time.monotonic() + _CONNECT_TIMEOUT
        with socket.socket(socket.AF_UNIX) as client:
            while client.connect_ex(self._address):
                if time.monotonic() > deadline:
                    raise EmulatorError(f"Rank 0 did not start within {_CONNECT_TIMEOUT} s.")
                time.sleep(0.005)
            if not _is_own_user(client):
                raise EmulatorError("Another user's process has taken rank 0's address. Start the command again.")
            self._peers[0] = Connection(client.detach())
        self._peers[0].send_bytes(str(self._rank).encode())

    def _accept_peers(self) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(self._address)
            server.listen(self._world_size)
            server.settimeout(_CONNECT_TIMEOUT)
            while len(self._peers) < self._world_size - 1:
                try:
                    client = server.accept()[0]
                except TimeoutError:
                    missing = sorted(set(range(1, self._world_size)) - set(self._peers))
                    raise EmulatorError(f"Ranks {missing} did not start within {_CONNECT_TIMEOUT} s.") from None
                with client:
                    if _is_own_user(client):  # an abstract socket has no permissions
                        peer = Connection(client.detach())
                        self._peers[int(peer.recv_bytes())] = peer

    def close(self) -> None:
        for peer in self._peers.values():
            peer.close()

    def exchange(self, description: str, graph: str, payload: bytes, combine: Combine) -> bytes:
        """Return ``combine(every rank's payload)``, provided that all ranks give the same description.

        ``graph`` names what the collective runs in, which should be the same too.

        """
        if not self._failure:
            try:
                if self._rank == 0:
                    return self._lead(description, graph, payload, combine)
                return self._follow(description, graph, payload)
            except EmulatorError as error:
                self._failure = str(error)
                if self._rank == 0:
                    self._tell_peers(_join(self._failure, b""))
        raise EmulatorError(self._failure)

    def _follow(self, description: str, graph: str, payload: bytes) -> bytes:
        leader = self._peers[0]
        with suppress(OSError):  # rank 0 may have left a message before it went
            leader.send_bytes(_join(f"{description}\n{graph}", payload))
        failure, result = self._receive(0, description)
        if failure:
            raise EmulatorError(failure)
        return result

    def _lead(self, description: str, graph: str, payload: bytes, combine: Combine) -> bytes:
        others = (self._receive(rank, description) for rank in range(1, self._world_size))
        texts, payloads = zip((f"{description}\n{graph}", payload), *others, strict=True)
        descriptions, graphs = zip(*(text.split("\n") for text in texts), strict=True)
        if len(set(descriptions)) > 1:
            raise EmulatorError(
                f"The ranks ran mismatched collectives, which would hang or crash a TPU:{_by_rank(descriptions)}"
            )
        if len(set(graphs)) > 1:
            self._report(f"The ranks ran {description} in different graphs, on which a TPU may halt:{_by_rank(graphs)}")
        result = combine(list(payloads))
        self._tell_peers(_join("", result))
        return result

    def _report(self, difference: str) -> None:
        if os.environ.get(STRICT_VARIABLE) == "1":
            raise EmulatorError(difference)
        if not self._has_warned:
            self._has_warned = True
            print(f"lightning-tpu: {difference}\nCall `torch_xla.sync()` around the collective.", file=sys.stderr)

    def _receive(self, rank: int, description: str) -> tuple[str, bytes]:
        try:
            text, _, data = self._peers[rank].recv_bytes().partition(b"\0")
        except (EOFError, OSError):
            raise EmulatorError(f"Rank {rank} has ended, while others wait for it in {description}.") from None
        return text.decode(), data

    def _tell_peers(self, message: bytes) -> None:
        for peer in self._peers.values():
            with suppress(OSError):  # noticed in the next collective
                peer.send_bytes(message)


def _by_rank(texts: tuple[str, ...]) -> str:
    return "".join(f"\n  rank {rank}: {text}" for rank, text in enumerate(texts))


def _is_own_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user == os.geteuid()


def _join(text: str, data: bytes) -> bytes:
    """One message, since each takes a wake-up of the receiver."""
    return b"".join((text.encode(), b"\0", data))
