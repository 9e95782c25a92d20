"""Reads from an XLA device, where every read waits for all the work that has been started."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.xla.collectives import _lazy_collectives, _start_collectives
from lightning.fabric.utilities.xla.open_graph import _leave_graph_open
from lightning.fabric.utilities.xla.packing import _reduce_packed


class _XLAGraphControl(_GraphControl):
    runs_lazily = True

    @override
    def is_lazy(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_xla

    @override
    def identify(self, tensor: Tensor) -> int:
        import torch_xla

        return torch_xla._XLAC._xla_get_tensor_id(tensor)

    @override
    def read(self, tensors: list[Tensor]) -> list[Tensor]:
        if not tensors:
            return []
        import torch_xla

        # Reading a tensor that is still pending would compute it in a graph of its own, and again in the step's
        if any(torch_xla._XLAC._check_tensor_need_materialization(tensors)):
            torch_xla.sync()
        return torch_xla._XLAC._xla_get_cpu_tensors([
            tensor.detach() if tensor.requires_grad else tensor for tensor in tensors
        ])

    @override
    def send(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        """Unlike ``to``, this never turns a 0 or a 1 into a constant, which would have to be compiled."""
        import torch_xla.core.xla_model as xm

        return xm.send_cpu_data_to_device(tensors, device) if tensors else []

    @override
    def reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        return _reduce_packed(tensors, reduce)

    @override
    def deferring_collectives(self) -> AbstractContextManager:
        return _lazy_collectives()

    @override
    def start_collectives(self) -> None:
        _start_collectives()

    @override
    def flush(self) -> None:
        import torch_xla.core.xla_model as xm

        xm.mark_step()

    @override
    def continue_with_next_batch(self) -> None:
        _leave_graph_open()
