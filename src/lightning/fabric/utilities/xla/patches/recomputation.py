"""Makes ``torch.utils.checkpoint`` work on XLA: it replays the random numbers, and XLA keeps its recomputation."""

import functools
import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any, Optional

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.utils._pytree import tree_leaves


class _Backward(threading.local):
    # The gradient that has last left a checkpointed part of the model
    last_gradient: Optional[Tensor] = None


_backward = _Backward()


def _support_activation_checkpointing() -> None:
    if not hasattr(torch, "xla"):
        torch._register_device_module("xla", _device_module())
    # Libraries import `checkpoint` by name, so these two are the places that every call passes
    module: Any = torch.utils.checkpoint
    module.CheckpointFunction.apply = staticmethod(_with_barrier(module.CheckpointFunction.apply))
    module._checkpoint_without_reentrant_generator = _with_barrier(module._checkpoint_without_reentrant_generator)


def _device_module() -> ModuleType:
    """What PyTorch asks of ``torch.xla`` to save and restore the generator. A rank has one device."""
    import torch_xla
    import torch_xla.core.xla_model as xm

    module = ModuleType("torch.xla")
    vars(module).update(
        _initialized=True,
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: torch_xla.device().index,
        device=lambda _index: nullcontext(),
        get_rng_state=lambda _device=None: torch.tensor([xm.get_rng_state()], dtype=torch.uint64).view(torch.uint8),
        set_rng_state=lambda state, _device=None: xm.set_rng_state(state.view(torch.uint64).item()),
    )
    return module


def _with_barrier(checkpoint: Callable) -> Callable:
    @functools.wraps(checkpoint)
    def wrapper(function: Callable, *args: Any, **kwargs: Any) -> Any:
        inputs = _xla_tensors((args, kwargs))
        for tensor in inputs:
            if tensor.grad_fn is not None:
                tensor.register_hook(_note_gradient)
        return checkpoint(functools.partial(_run, function) if inputs else function, *args, **kwargs)

    return wrapper


def _run(function: Callable, /, *args: Any, **kwargs: Any) -> Any:
    """XLA would merge a recomputation with the first run. The gradient keeps it from starting before it is needed."""
    import torch_xla.core.xla_model as xm

    if torch._C._current_graph_task_id() != -1:
        xm.optimization_barrier_(_xla_tensors((args, kwargs, _backward.last_gradient)))
    return function(*args, **kwargs)


def _note_gradient(gradient: Tensor) -> None:
    _backward.last_gradient = gradient
    torch.autograd.Variable._execution_engine.queue_callback(lambda: setattr(_backward, "last_gradient", None))


def _xla_tensors(data: Any) -> list[Tensor]:
    return list(dict.fromkeys(leaf for leaf in tree_leaves(data) if isinstance(leaf, Tensor) and leaf.is_xla))
