"""An emulated host's chips. As with libtpu, a process and its forks hold one until the last of them has ended."""

import functools
import os
import socket
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch_xla

from lightning_tpu.emulator import EmulatorError

_held: list[ExitStack] = []


def open_on_first_use(machine: str, count: int, cores: int) -> None:
    """A process that asks torch_xla for a device opens all chips, unless it is a slice of its own on those it sees."""

    def use(function: Callable[..., Any], *args: Any) -> Any:
        if not _held and os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1" and "TPU_VISIBLE_CHIPS" in os.environ:
            visible = os.environ["TPU_VISIBLE_CHIPS"].split(",")
            open_chips(machine, map(int, visible))
            os.environ["CPU_NUM_DEVICES"] = str(len(visible) * cores)
        open_chips(machine, range(count))
        return function(*args)

    for name in ("_xla_get_default_device", "_xla_set_default_device", "_xla_get_devices"):
        setattr(torch_xla._XLAC, name, functools.partial(use, getattr(torch_xla._XLAC, name)))


def chip_address(machine: str, index: int) -> str:
    """The abstract socket that a chip's holder has bound."""
    return f"\0lightning-tpu-{machine}-chip-{index}"


def open_chips(machine: str, indices: Iterable[int]) -> None:
    """Does nothing in a process that has its chips."""
    if _held:
        return
    with ExitStack() as handles:
        for index in indices:
            try:
                handles.enter_context(socket.socket(socket.AF_UNIX)).bind(chip_address(machine, index))
            except OSError:
                raise EmulatorError(
                    f"Could not open the emulated chip {index}: Device or resource busy. As on a TPU, one process at a"
                    " time can hold a chip. End the other one, or give each job a `lightning-tpu emulate` of its own."
                ) from None
        _held.append(handles.pop_all())
