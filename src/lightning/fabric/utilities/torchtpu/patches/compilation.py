"""Makes ``torch.compile`` work as scripts use it on a GPU. A script may have called it already."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning.fabric.utilities.rank_zero import rank_zero_warn


def _accept_arguments_for_gpus() -> None:
    from torch_tpu._internal.compile._backend import TpuBackend

    for_tpu, for_others = TpuBackend.__call__, torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(for_tpu)
    def without_mode(backend: Any, graph: Any, inputs: Any, mode: Any = None, **kwargs: Any) -> Callable:
        reason = "TorchTPU lacks `dynamic=True`"
        if torch._dynamo.config.assume_static_by_default:
            try:
                return for_tpu(backend, graph, inputs, **kwargs)
            except RuntimeError as error:
                if "cannot Materialize() a placeholder" not in str(error):
                    raise
                reason = "one of its operators runs on the host"
        rank_zero_warn(f"`torch.compile` leaves a graph out, because {reason}. Its operations are still fused.")
        return graph.forward

    @functools.wraps(for_others)
    def choose(inductor: Any, graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Callable:
        is_on_tpu = any(isinstance(value, Tensor) and value.device.type == "tpu" for value in inputs)
        if is_on_tpu and "tpu_backend" not in inductor.config:
            torch._dynamo.config.automatic_dynamic_shapes = False  # as TorchTPU has it for its own backend
            return torch._dynamo.lookup_backend("tpu")(graph, inputs)
        return for_others(inductor, graph, inputs, *args, **kwargs)

    TpuBackend.__call__ = without_mode
    torch._TorchCompileInductorWrapper.__call__ = choose  # type: ignore[method-assign,assignment]


def _leave_recurrent_layers_out() -> None:
    if getattr(torch._dynamo.config, "allow_rnn", False):  # not every torch has it
        torch._dynamo.config.allow_rnn = False
