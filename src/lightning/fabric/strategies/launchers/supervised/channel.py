"""Messages between the workers and the main process."""

import pickle
import socket
import struct
import threading
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.pickling import _dumps, _loads, _Pickled, _trial_copy

_BUFFER = 2**20  # bytes. A message that doesn't fit makes its reader wait for the sender to wake up.


class _Channel:
    """One end of a connection. Unlike a ``multiprocessing`` queue, it holds one copy of the data and no files."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._lock = threading.RLock()
        self._message: Optional[Generator[memoryview, None, tuple]] = None  # the one that is arriving
        self._missing = memoryview(b"")  # where its next bytes go

    @classmethod
    def pair(cls) -> tuple["_Channel", "_Channel"]:
        """The end that listens, which is usually the main process's, and the worker's."""
        ends = socket.socketpair()
        for end in ends:
            end.settimeout(None)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)  # or as much of it as the system allows
        return cls(ends[0]), cls(ends[1])

    @property
    def is_receiving(self) -> bool:
        return self._message is not None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, *message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(data), *(buffer.raw() for buffer in buffers)]
        with self._lock:
            self._socket.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
            for part in parts:
                self._socket.sendall(part)

    def receive(self, wait: bool = True) -> tuple:
        """The next message. Without ``wait`` it is empty until all of it is there, however long its sender pauses."""
        while True:
            while self._missing:
                try:
                    count = self._socket.recv_into(self._missing, 0, 0 if wait else socket.MSG_DONTWAIT)
                except BlockingIOError:
                    return ()
                if count == 0:
                    raise ConnectionError("The other process has closed the connection.")
                self._missing = self._missing[count:]
            self._message = self._message or _read_message()
            try:
                self._missing = next(self._message)
            except StopIteration as end:
                self._message, self._missing = None, memoryview(b"")
                return end.value

    def ask(self, *message: Any) -> tuple:
        with self._lock:
            self.send(*message)
            return self.receive()


def _read_message() -> Generator[memoryview, None, tuple]:
    """Yields each buffer to fill, and returns what they hold."""
    count = bytearray(8)
    yield memoryview(count)
    sizes = bytearray(8 * int.from_bytes(count, "little"))
    yield memoryview(sizes)
    data, *buffers = parts = [bytearray(size) for (size,) in struct.iter_unpack("<Q", sizes)]
    for part in parts:
        yield memoryview(part)
    return pickle.loads(data, buffers=buffers)  # noqa: S301


class _RemoteTraceback(Exception):
    """Shown as the cause of an error that was raised in another process."""


def _pack_error(error: BaseException, place: str, classes: Sequence[type]) -> tuple[_Pickled, str]:
    """Keeps as much as can be sent of ``error``: at the least its message, and its nearest class that can."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    forms: list[Any] = [error, (type(error), error.args, vars(error))]
    forms += [(cls, (str(error),), {}) for cls in type(error).__mro__ if issubclass(cls, BaseException)]
    for form in forms:
        with suppress(Exception):
            if str(_build_error(_trial_copy(form, classes))) == str(error):
                break
    return _dumps(form, classes), f"{place} raised:\n\n{text}"


def _unpack_error(form: _Pickled, text: str, classes: Sequence[type]) -> BaseException:
    try:
        error = _build_error(_loads(form, classes))
    except Exception:  # its class is from a module that only the worker can import
        error = RuntimeError(text.strip().rpartition("\n")[2])
    error.__cause__ = _RemoteTraceback(text)
    return error


def _build_error(form: Any) -> BaseException:
    if isinstance(form, BaseException):
        return form
    # Many exceptions can't be unpickled, because their `__init__` takes other arguments than they keep in `args`
    cls, args, attributes = form
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error
