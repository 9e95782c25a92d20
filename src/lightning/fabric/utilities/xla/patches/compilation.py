"""Leaves to XLA what ``torch.compile`` can't compile for it. XLA compiles each step as a whole in any case."""

import functools
from typing import Any

from lightning.fabric.utilities.rank_zero import rank_zero_info, rank_zero_only
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _thread


def _bypass_torch_compile() -> None:
    from torch._dynamo import eval_frame

    choose = eval_frame._callback_from_stance

    @functools.wraps(choose)
    def choose_on_xla(callback: Any) -> Any:
        """Each call of a compiled function asks this. ``None`` runs the function as it was written."""
        if callback and _thread.rank is not None:
            reason = "TorchDynamo can't serve the two ranks that share a process on TPU v2 and v3"
        elif callback and _backend_name(callback) == "inductor":
            reason = "its default backend has no code for TPUs"
        else:
            return choose(callback)
        _inform_once(reason)
        return None

    eval_frame._callback_from_stance = choose_on_xla


def _backend_name(callback: Any) -> Any:
    while inner := getattr(
        callback, "_torchdynamo_orig_backend", getattr(callback, "_torchdynamo_orig_callable", None)
    ):
        callback = inner
    return getattr(callback, "compiler_name", None)


@rank_zero_only
@functools.cache
def _inform_once(reason: str) -> None:
    rank_zero_info(f"`torch.compile` is skipped, because {reason}. XLA compiles each step as a whole instead.")
