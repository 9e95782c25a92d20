"""Calls functions that torch_xla links in but does not offer to Python. It imports nothing of Lightning's."""

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

_ANCHOR = "PyInit__XLAC"  # the one symbol that the loader knows
_Pointer = ctypes.c_void_p


def _addresses(*names: str) -> list[int]:
    """Where the symbols lie in this process. Raises ``LookupError`` for a build that lacks one."""
    import torch_xla
    from elftools.elf.elffile import ELFFile

    path = torch_xla._XLAC.__file__
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        table: Any = ELFFile(file).get_section_by_name(".symtab")
        if table is None:
            raise LookupError(f"{path} has no symbol table")
        # pyelftools takes many seconds to parse this many symbols one by one
        layout = np.dtype([("name", "<u4"), ("kind", "<u4"), ("offset", "<u8"), ("size", "<u8")])
        symbols = np.frombuffer(table.data(), dtype=layout)
        start = table.stringtable["sh_offset"]
        end = start + table.stringtable["sh_size"]

        def offset(name: str) -> int:
            position = start - 1
            while (position := image.find(name.encode() + b"\0", position + 1, end)) >= 0:
                for symbol in symbols[symbols["name"] == position - start]:
                    return int(symbol["offset"])
            raise LookupError(f"{path} lacks the symbol {name}")

        base = (ctypes.cast(getattr(ctypes.CDLL(path), _ANCHOR), _Pointer).value or 0) - offset(_ANCHOR)
        return [base + offset(name) for name in names]


class _Executor(NamedTuple):
    """``XLAGraphExecutor``. A result that is an object goes to the address in the first argument."""

    get: Callable
    current_device: Callable
    live_tensors: Callable
    graph_hash: Callable
    free_tensors: Callable


@functools.cache
def _executor() -> _Executor:
    """Takes a moment, so ask ahead of a fork."""
    tensors = "St6vectorIN3c1013intrusive_ptrIN{}9XLATensorENS{}_6detail34intrusive_target_default_null_typeIS{}_EEEE"
    addresses = _addresses(
        "_ZN9torch_xla16XLAGraphExecutor3GetEv",
        "_ZN9torch_xla6bridge16GetCurrentDeviceEv",
        "_ZN9torch_xla16XLAGraphExecutor14GetLiveTensorsEPKN5torch4lazy13BackendDeviceE",
        f"_ZN9torch_xla16XLAGraphExecutor12GetGraphHashERK{tensors.format('S_', 2, 4)}SaIS8_EE",
        f"_ZN{tensors.format('9torch_xla', 0, 3)}SaIS7_EED1Ev",
    )
    # `graph_hash` writes to a map that has no lock, so it keeps the GIL from the other rank of its process
    kinds = (*[ctypes.CFUNCTYPE] * 3, ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE)
    return _Executor(
        *(
            kind(ctypes.c_uint64, *[_Pointer] * arguments)(address)
            for kind, address, arguments in zip(kinds, addresses, (0, 1, 3, 2, 1))
        )
    )


@functools.cache
def _current_device(name: str) -> tuple[Any, torch.Tensor]:
    """Its ``BackendDevice``, and a tensor on it."""
    device = (_Pointer * 3)()
    _executor().current_device(device)
    return device, torch.zeros(1, device="cpu").to(name)


def _pending_graph_hash() -> int:
    """Identifies the graph that ``torch_xla.sync()`` would run now, without running it.

    The binding ``_get_graph_hash`` needs the graph's outputs, and no binding lists a device's live tensors.

    """
    import torch_xla

    device, on_device = _current_device(torch_xla._XLAC._xla_get_default_device())
    # Waits for the last graph, and raises its error. The calls below would wait with the GIL, and abort on an error.
    torch_xla._XLAC._xla_sync_multi([on_device], [], False, True)
    calls, tensors = _executor(), (_Pointer * 3)()  # a `std::vector`
    calls.live_tensors(tensors, calls.get(), device)
    try:
        return calls.graph_hash(calls.get(), tensors)
    finally:
        calls.free_tensors(tensors)
