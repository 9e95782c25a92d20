"""Shows a world of one to a script that calls torch_xla's collectives on a rank that holds the rows of all."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, Optional

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from lightning.fabric.utilities.rank_context import _collectives

# These build broadcasts, barriers and sharded layers from the same functions, and need the real ranks
_RUNTIMES = frozenset(("torch", "torch_xla", "lightning", "lightning_fabric", "pytorch_lightning"))
_FOR_SCRIPTS = "torch_xla.core.functions"


class _Holding(threading.local):
    # What stands for this rank's number while it holds the rows of all
    rank: Optional[int] = None


_holding = _Holding()


def _show_world_of_one() -> None:
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    mesh_reduce = xm.mesh_reduce
    _divert(xm, "all_reduce", _reduce_alone)
    _divert(xm, "all_gather", _gather_alone)
    _divert(xm, "mesh_reduce", lambda tag, data, reduce_fn: mesh_reduce(tag, data, lambda ranks: reduce_fn(ranks[:1])))
    _divert(xr, "world_size", lambda: 1)
    _divert(xr, "global_ordinal", lambda: _holding.rank)


def _divert(module: Any, name: str, alone: Callable) -> None:
    @functools.wraps(real := getattr(module, name))
    def call(*args: Any, **kwargs: Any) -> Any:
        is_alone = _holding.rank is not None and _is_script(sys._getframe(1).f_globals.get("__name__", ""))
        return (alone if is_alone else real)(*args, **kwargs)

    setattr(module, name, call)


def _is_script(module: str) -> bool:
    return module == _FOR_SCRIPTS or module.partition(".")[0] not in _RUNTIMES


def _reduce_alone(reduce_type: str, inputs: Any, scale: float = 1.0, *_: Any, **__: Any) -> Any:
    """As in torch_xla, a list is reduced in place."""
    _collectives.enter("torch_xla's all_reduce")
    results = [inputs.clone()] if isinstance(inputs, Tensor) else inputs
    for tensor in results if scale != 1 else ():
        tensor.copy_(tensor * scale)
    return results[0] if isinstance(inputs, Tensor) else results


def _gather_alone(value: Any, dim: int = 0, groups: Any = None, output: Any = None, *_: Any, **__: Any) -> Any:
    _collectives.enter("torch_xla's all_gather")
    if output is None:
        return tree_map(Tensor.clone, value)
    for target, tensor in zip(tree_leaves(output), tree_leaves(value)):
        target.copy_(tensor)
    return output
