"""Collectives for Python objects on XLA. Every rank must make the same calls in the same order.

Data travels as 32-bit integers, which a sum with zeros leaves unchanged bit for bit. It is cut into blocks of three
sizes, because each new shape would cost a compilation.

"""

import io
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.tensor_pickler import _DevicePickler, _TensorPickler

_HEADER = 8  # bytes that give a message's length
_SMALL_BLOCK = 2**14
_GROWTH = 16  # from one size to the next
_LARGE_BLOCKS_TOTAL = 2**23  # over all ranks


def _broadcast_object(obj: Any, src: int) -> Any:
    """Returns a copy of rank ``src``'s object. Tensors from its XLA device arrive on the receiver's."""
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    if not 0 <= src < xr.world_size():
        raise ValueError(f"Can't broadcast from `src={src}`: the ranks are 0 to {xr.world_size() - 1}.")
    name = f"broadcast(src={src})"
    _context.on_collective(name)
    torch_xla.sync()  # the source alone reads its tensors, which may depend on a pending collective
    message = _frame(obj, _DevicePickler) if xr.global_ordinal() == src else b""

    def receive(start: int, size: int) -> bytes:
        block = _run(name, lambda tensor: xm.all_reduce("sum", tensor), message[start : start + size], size)
        return block.cpu().numpy().tobytes()

    head = receive(0, _SMALL_BLOCK)
    data = b"".join([head, *(receive(*block) for block in _further_blocks(_length(head)))])
    result = pickle.loads(memoryview(data)[_HEADER:])  # noqa: S301
    return result.to(obj.device) if isinstance(result, Tensor) and isinstance(obj, Tensor) else result


def _gather_objects(obj: Any, name: str, receive: bool = True) -> Optional[list[Any]]:
    """Returns every rank's object in rank order, with tensors on the CPU, or ``None`` where ``receive`` is off."""
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    _context.on_collective(name)
    torch_xla.sync()
    message = _frame(obj, _TensorPickler)

    def exchange(start: int, size: int) -> Tensor:
        return _run(name, xm.all_gather, message[start : start + size], size)

    def split(blocks: Tensor) -> list[bytearray]:
        return [bytearray(row.data) for row in blocks.cpu().numpy().reshape(xr.world_size(), -1)]

    messages = split(exchange(0, _SMALL_BLOCK))
    for block in _further_blocks(max(map(_length, messages))):
        blocks = exchange(*block)
        for received, more in zip(messages, split(blocks) if receive else ()):
            if len(received) < _length(received):
                received += more
    return [pickle.loads(memoryview(data)[_HEADER:]) for data in messages] if receive else None  # noqa: S301


def _frame(obj: Any, pickler: type[_TensorPickler]) -> bytes:
    buffer = io.BytesIO()
    buffer.seek(_HEADER)
    pickler(buffer, protocol=5).dump(obj)
    length = buffer.tell()
    buffer.seek(0)
    buffer.write(length.to_bytes(_HEADER, "little"))
    return buffer.getvalue()


def _length(message: Any) -> int:
    return int.from_bytes(message[:_HEADER], "little")


def _further_blocks(length: int) -> Iterator[tuple[int, int]]:
    """The start and size of each block that follows the first small one."""
    import torch_xla.runtime as xr

    large = _SMALL_BLOCK * max(1, _LARGE_BLOCKS_TOTAL // xr.world_size() // _SMALL_BLOCK)
    sizes = sorted((_SMALL_BLOCK, min(_GROWTH * _SMALL_BLOCK, large), large))
    size = next((size for size in sizes if length <= _GROWTH * size), large)
    return ((start, size) for start in range(_SMALL_BLOCK, length, size))


def _run(name: str, collective: Callable[[Tensor], Tensor], data: bytes, size: int) -> Tensor:
    import torch_xla

    block = torch.frombuffer(bytearray(data.ljust(size, b"\0")), dtype=torch.int32)
    result = collective(block.to(torch_xla.device()))
    torch_xla.sync()
    _context.on_collective(name)
    return result


def _named_barrier(name: Optional[str]) -> None:
    """Waits for all ranks, and checks that those which name their barrier give the same name."""
    names = _gather_objects(name, f"barrier({name!r})") or []
    ranks = {other: [rank for rank, its in enumerate(names) if its == other] for other in names if other}
    if len(ranks) > 1:
        listing = " and ".join(f"ranks {members} entered {other!r}" for other, members in ranks.items())
        raise RuntimeError(
            f"The ranks are waiting at different barriers: {listing}. Look for a `barrier()`, or a call that holds one"
            " such as `save_checkpoint()`, that only some ranks reach."
        )
