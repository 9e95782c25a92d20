"""The two lazy operations that every emulated collective is built from: reduce and gather.

Each is a custom call in the XLA graph, so it runs when the graph does, and only if its result is needed. An eager
imitation would hide the deadlocks that this causes on a TPU.
"""

import ctypes
import functools
import hashlib
import itertools
import math
import re
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch_xla
from torch import Tensor

from lightning_tpu.edits.fabric.utilities.xla.binary import _pending_graph_hash
from lightning_tpu.emulator import EmulatorError, custom_call
from lightning_tpu.emulator.interconnect import Combine, Link

_REDUCTIONS: dict[str, Any] = {
    "sum": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
_SPECIAL_TYPES = {"pred": "?", "bf16": "u2"}
_GRAPHS_KEPT = 1000  # far more than can have been started and not yet run

_links: dict[int, Link] = {}  # by device index, as are the tokens
_tokens: dict[int, Tensor] = {}
_serials: dict[int, int] = {}  # of each device's pending graph, if it holds a collective
_next_serial = itertools.count()
_graphs: dict[int, str] = {}  # by serial, once a sync has started them
_registered: set[str] = set()
_registration = threading.Lock()


def attach(links: dict[int, Link]) -> None:
    """Connect this process's devices to the interconnect."""
    _links.update(links)
    if len(links) == 1:  # with two ranks in a process, holding the GIL would hang a TPU too
        _release_gil_in_scalar_reads()


@functools.cache
def _release_gil_in_scalar_reads() -> Any:
    """PyTorch holds it while it reads a tensor that is passed for a number, and only our collectives need it."""

    def read(tensor: Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.aten._local_scalar_dense.default(tensor)

    library = torch.library.Library("aten", "IMPL")
    library.impl("_local_scalar_dense", read, "AutogradXLA")
    return library  # the cache keeps it registered


def detach() -> None:
    """Close this process's ends of the interconnect."""
    while _links:
        _links.popitem()[1].close()


def end_graph(device: torch.device) -> None:
    """Before a sync. Notes which graph it is, and forgets the order of its collectives, as torch_xla does."""
    _tokens.pop(device.index, None)
    if _links:
        _live_tensor(device)
    if (serial := _serials.pop(device.index, None)) is not None:
        _graphs[serial] = f"graph {_pending_graph_hash():016x}"


@functools.cache
def _live_tensor(device: torch.device) -> Tensor:
    """Without one, a sync waits behind the collective of device 0."""
    return torch.zeros(1, device="cpu").to(device)


def reduce(operation: str, tensors: Sequence[Tensor], label: str) -> list[Tensor]:
    """Combine each tensor elementwise over all ranks."""
    if operation not in _REDUCTIONS:
        raise EmulatorError(f"Unknown reduction {operation!r}. Use one of {', '.join(_REDUCTIONS)}.")
    segments = [
        (element, sum(tensor.numel() for tensor in group))
        for element, group in itertools.groupby(tensors, key=lambda tensor: _element_type(tensor.dtype))
    ]
    return _call(label, tensors, (), functools.partial(_reduce_payloads, operation, segments))


def gather(tensor: Tensor, world_size: int, label: str) -> Tensor:
    """Stack every rank's tensor."""
    return _call(label, [tensor], (world_size,), b"".join)[0]


def _call(label: str, tensors: Sequence[Tensor], new_dims: tuple[int, ...], combine: Combine) -> list[Tensor]:
    """Each result has its tensor's shape, after ``new_dims``."""
    if not _links:
        raise EmulatorError(f"{label} needs the processes that `torch_xla.launch` or a multi-core strategy starts.")
    if strays := [str(tensor.device) for tensor in tensors if tensor.device.type != "xla"]:
        raise RuntimeError(f"Input tensor is not an XLA tensor: {label} got one on {strays[0]}.")
    device = tensors[0].device
    operands = ", ".join(f"{_element_type(tensor.dtype)}{list(tensor.shape)}" for tensor in tensors)
    description, growth = f"{label} of {operands}", math.prod(new_dims)
    # torch_xla hashes a custom call by its name alone, so each signature has a name of its own
    name = "collective_" + hashlib.sha256(description.encode()).hexdigest()[:16]
    with _registration:
        if name not in _registered:
            sizes = [tensor.numel() * _numpy_type(_element_type(tensor.dtype)).itemsize for tensor in tensors]
            custom_call.register(name, functools.partial(_execute, description, sizes, growth, combine))
            _registered.add(name)
    token = _tokens[device.index] if device.index in _tokens else _first_token(device)
    # Flat operands leave XLA no layout to choose
    detached = (tensor.detach() if tensor.requires_grad else tensor for tensor in tensors)
    inputs = [token, *(_with_shape(tensor, _flat(tensor.shape)) for tensor in detached)]
    shapes = [(*new_dims, *tensor.shape) for tensor in tensors]
    dtypes = [tensor.dtype for tensor in inputs]
    _tokens[device.index], *results = torch_xla._XLAC._xla_custom_call(
        inputs, name, [(2,), *map(_flat, shapes)], dtypes, True, "", custom_call.API_VERSION, {}
    )
    return list(map(_with_shape, results, shapes))


def _flat(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (math.prod(shape),) if shape else ()


def _with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Tracing an operation takes time that a TPU's own collectives would not."""
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def _first_token(device: torch.device) -> Tensor:
    """The token orders a graph's collectives, and tells the call its device and graph: threads share executables."""
    _serials[device.index] = serial = next(_next_serial)
    _graphs.pop(serial - _GRAPHS_KEPT, None)
    return torch.tensor([device.index, serial], dtype=torch.int32, device="cpu").to(device)


def _execute(
    description: str, sizes: list[int], growth: int, combine: Combine, outputs: Sequence[int], inputs: Sequence[int]
) -> None:
    _buffer(outputs[0], 8)[:] = token = _buffer(inputs[0], 8)
    index, serial = token.cast("i")
    graph = _graphs.get(serial, "the graph of a read")
    payload = b"".join(_buffer(inputs[i], size) for i, size in enumerate(sizes, 1))
    result = memoryview(_links[index].exchange(description, graph, payload, combine))
    start = 0
    for i, size in enumerate(sizes, 1):
        end = start + growth * size
        _buffer(outputs[i], growth * size)[:] = result[start:end]
        start = end


def _buffer(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address) if size else bytearray()).cast("B")


def _reduce_payloads(operation: str, segments: list[tuple[str, int]], payloads: list[bytes]) -> bytes:
    results, start = [], 0
    for element, count in segments:
        dtype = _numpy_type(element)
        arrays = [np.frombuffer(payload, dtype, count, start) for payload in payloads]
        if element == "bf16":
            arrays = [(array.astype("u4") << 16).view("f4") for array in arrays]
        with np.errstate(all="ignore"):
            result = functools.reduce(_REDUCTIONS[operation], arrays)
        if element == "bf16":  # round to nearest even
            bits = result.view("u4")
            result = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(dtype)
        results.append(result)
        start += count * dtype.itemsize
    return b"".join(result.data for result in results)


@functools.cache
def _element_type(dtype: torch.dtype) -> str:
    """XLA's name for the type that holds ``dtype`` on the device. Under ``XLA_USE_BF16`` float32 is ``bf16``."""
    probe = torch.zeros(2, dtype=dtype).to(torch_xla.device())
    return re.findall(r"(\w+)\[2\]", torch_xla._XLAC._get_xla_tensors_text([probe]))[0]


def _numpy_type(element: str) -> np.dtype:
    return np.dtype(_SPECIAL_TYPES.get(element) or f"{element[0].replace('s', 'i')}{int(element[1:]) // 8}")
