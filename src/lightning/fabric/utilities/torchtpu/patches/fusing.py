"""Has TorchTPU put operations off and fuse them, and says when they must start."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from lightning.fabric.utilities.torchtpu.runtime import _start_deferred

_MODE_VARIABLES = ("TORCH_TPU_DEFER_AND_FUSE", "TORCH_TPU_LAUNCH_BLOCKING")


def _fuse() -> None:
    """A script that has chosen another mode keeps it."""
    from torch_tpu._internal import execution_mode as modes

    if modes.eager_mode == modes.EagerMode.DEFER_NEVER and not any(name in os.environ for name in _MODE_VARIABLES):
        modes.eager_mode = modes.EagerMode.DEFER_AND_FUSE


def _split_steps() -> None:
    """A forward, a backward and an update start one by one. The chip works on each while Python goes on to the next."""
    backward = torch.autograd.backward

    @torch.compiler.disable
    @functools.wraps(backward)
    def run_apart(*args: Any, **kwargs: Any) -> None:
        _start_deferred()
        _run_and_start(backward, *args, **kwargs)

    torch.autograd.backward = run_apart
    register_optimizer_step_post_hook(lambda *_: _start_deferred())


def _start_collectives_at_once() -> torch.library.Library:
    """Every collective passes one of these operators, be it a script's, a DTensor's or that of DDP's wrapper."""
    library = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and torch._C._dispatch_has_kernel_for_dispatch_key(name, "PrivateUse1"):
            kernel = functools.partial(_run_and_start, torch.library.get_kernel(name, "PrivateUse1").call_boxed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that a kernel is replaced
                library.impl(name, torch.compiler.disable(kernel), "PrivateUse1", with_keyset=True)
    return library


def _run_and_start(function: Callable, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    _start_deferred()
    return result
