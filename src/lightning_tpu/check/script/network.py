"""Tells the script why it can't connect, when the sandbox has taken its network."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from lightning_tpu.check.records import NO_NETWORK, Notice, Records
from lightning_tpu.check.script.wrapping import around


def install(_package: str) -> None:
    if not Records.from_environment().allows_network:
        for function in ("socket.connect", "getaddrinfo"):
            around(f"socket:{function}")(_naming_the_flag)


def _naming_the_flag(function: Callable, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except (BlockingIOError, TimeoutError):
        raise
    except OSError as error:
        _report()
        raise type(error)(error.errno, f"{error.strerror or error}. {NO_NETWORK}") from None


@functools.cache
def _report() -> None:
    """A client may try again for minutes, or hide the error."""
    print(f"[check] A connection was refused. {NO_NETWORK}", file=sys.stderr)
    Records.from_environment().write(Notice("note", NO_NETWORK))
