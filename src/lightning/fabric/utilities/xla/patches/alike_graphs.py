"""Sees that every graph which holds a collective is the same on all ranks. A chip may halt or hang on any other.

Such a graph has a head, which is what was pending before its first collective, and a tail, which is the rest. Heads are
compared before the collective joins them. A tail can be compared only once it has run, so the first optimizer step is a
trial: its collectives end their graphs. They do so for good once any tails have differed.

"""

import functools
import secrets
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _host
from lightning.fabric.utilities.slowness.user_line import _owner
from lightning.fabric.utilities.xla.binary import _executor, _pending_graph_hash
from lightning.fabric.utilities.xla.collectives import _graph
from lightning.fabric.utilities.xla.sockets import _are_alike_over_sockets

_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "collective_permute")
# The functions of Lightning's, PyTorch's and torch_xla's through which a script learns its rank
_TELLING_THE_RANK = frozenset([
    *("global_rank", "local_rank", "is_global_zero", "rank", "get_rank"),
    *("call", "is_master_ordinal", "get_local_ordinal"),
])


class _Graphs(threading.local):
    # Whether the thread is inside a collective, which torch_xla may build from another
    is_inside = False
    # Whether the pending graph holds a collective
    holds_collective = False
    # Whether the pending graph is a tail, or would be one outside the trial
    is_tail = False
    # Whether heads have differed since the last `torch_xla.sync()`, so that what follows is likely to
    step_differs = False
    # A hash of all tails so far
    tails = 0
    # `None` during the trial
    have_alike_tails: Optional[bool] = None
    has_stepped = False


_graphs = _Graphs()


def _watch_collectives() -> None:
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    for name in _COLLECTIVES:
        setattr(xm, name, _between_alike_graphs(getattr(xm, name)))
    xr.global_ordinal, xr.local_ordinal = map(_telling_the_rank, (xr.global_ordinal, xr.local_ordinal))
    step_marker = torch_xla._XLAC._xla_step_marker

    def end_graph(*args: Any, **kwargs: Any) -> None:
        if _graphs.is_tail:
            _graphs.tails = hash((_graphs.tails, _graph_hash()))
        _graphs.holds_collective = _graphs.is_tail = _graphs.step_differs = _graph.has_pending_collectives = False
        step_marker(*args, **kwargs)

    torch_xla._XLAC._xla_step_marker = end_graph


def _note_optimizer_step() -> None:
    _graphs.has_stepped = True


def _before_telling_the_rank() -> None:
    """A script that asks is about to do something else on each rank, which must stay out of a collective's graph."""
    if _graphs.holds_collective and _is_for_script(sys._getframe(1)):
        _before_ranks_part()


def _before_ranks_part() -> None:
    """Starts the pending collectives, since what follows differs between the ranks."""
    if _graphs.holds_collective:
        _graphs.is_tail = False
        _cut()


def _is_for_script(frame: Optional[FrameType]) -> bool:
    while frame is not None:
        if _owner(frame.f_code.co_filename, frame.f_globals.get("__name__") or "") in ("user", "library"):
            return True
        frame = frame.f_back if frame.f_code.co_name in _TELLING_THE_RANK else None
    return False


def _telling_the_rank(function: Callable[[], int]) -> Callable[[], int]:
    @functools.wraps(function)
    def rank() -> int:
        _before_telling_the_rank()
        return function()

    return rank


def _between_alike_graphs(collective: Callable) -> Callable:
    @functools.wraps(collective)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _graphs.is_inside:
            return collective(*args, **kwargs)
        # `all_reduce` changes the tensors of a list in place
        in_place = args[1] if collective.__name__ == "all_reduce" and args[1:] and isinstance(args[1], list) else []
        with _overriding(_graphs, is_inside=True):
            _compare_ranks(in_place)
            if _graphs.step_differs and in_place:
                result = _reduce_copies(lambda copies: collective(args[0], copies, *args[2:], **kwargs), in_place)
            else:
                if _graphs.step_differs:
                    _cut()
                result = collective(*args, **kwargs)
        _graphs.holds_collective = not _graphs.step_differs and bool(_graph.starts_soon or _graphs.have_alike_tails)
        _graphs.is_tail = _graphs.holds_collective or _graphs.have_alike_tails is None
        if not _graphs.holds_collective:
            _cut()
        return result

    return call


def _reduce_copies(reduce: Callable[[list[Tensor]], Any], tensors: list[Tensor]) -> list[Tensor]:
    """A graph returns its tensors in the order in which they were made, which is the same only for new ones."""
    for tensor in filter(torch._is_functional_tensor, tensors):
        torch._sync(tensor)  # a view whose base has changed
    _cut()
    with torch.no_grad():  # `detach` would compute a view anew from its base
        reduce(copies := [tensor.clone() for tensor in tensors])
    _cut()
    for tensor, copy in zip(tensors, copies):
        tensor.data.copy_(copy)
    return tensors


def _describe(tensors: list[Tensor]) -> tuple:
    """What decides, beside their shapes, how a change in place adds to a graph."""
    import torch_xla

    ages = list(map(torch_xla._XLAC._xla_get_tensor_id, tensors))
    are_views = (torch._is_functional_tensor(it) and not torch._is_functional_tensor_base(it) for it in tensors)
    are_pending = torch_xla._XLAC._check_tensor_need_materialization(tensors)
    return *sorted(range(len(ages)), key=ages.__getitem__), *are_views, *are_pending


def _compare_ranks(in_place: list[Tensor]) -> None:
    head = hash((0 if _graphs.holds_collective else _graph_hash(), _graphs.step_differs, _describe(in_place)))
    if _graphs.is_tail:
        _graphs.tails = hash((_graphs.tails, head))
    if (ranks := _host.exchange((head, _graphs.tails), None)) is not None:
        heads_are_alike, tails_are_alike = (len(set(values)) == 1 for values in zip(*ranks))
    else:  # the rank that is late may be reading the result of a collective that this one has not started
        heads_are_alike, tails_are_alike = _are_alike_over_sockets((head, _graphs.tails), on_delay=_before_ranks_part)
    _graphs.step_differs |= not heads_are_alike
    if not tails_are_alike or (_graphs.have_alike_tails is None and _graphs.has_stepped):
        _graphs.have_alike_tails = tails_are_alike


def _graph_hash() -> int:
    """On a build of torch_xla that can't tell, no two graphs count as alike."""
    return _pending_graph_hash() if _can_hash() else secrets.randbits(64)


@functools.cache
def _can_hash() -> bool:
    try:
        _executor()
    except (LookupError, ImportError):
        return False
    return True


def _cut() -> None:
    """Starts the pending graph. Unlike ``torch_xla.sync()``, this leaves the device's random numbers as they are."""
    import torch_xla

    device = torch_xla._XLAC._xla_get_default_device()
    _graphs.holds_collective = False
    torch_xla._XLAC._xla_sync_live_tensors(device, [], False)
    torch_xla._XLAC._set_all_reduce_token(device, None)
