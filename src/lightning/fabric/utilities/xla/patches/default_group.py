"""Makes a rank's group the default one of ``torch.distributed``, in the rank and in all that it starts."""

import functools
import inspect
import itertools
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any, Optional

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.tensor_pickler import _DevicePickler
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.distributed.default import _default
from lightning.fabric.utilities.xla.distributed.group import _Member, _XLAProcessGroup
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _thread

_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_lock = threading.Lock()
_group_numbers = itertools.count()
_members: dict[Optional[int], _Member] = {}  # by `_thread.rank`, which is `None` where a process has one rank


class _RankWorld(c10d._World):
    """torch has one default group for a process, and a process of a TPU v2 or v3 runs two ranks."""

    @property
    def default_pg(self) -> Any:
        return self._default_pg if _default.group is None else _default.group

    @default_pg.setter
    def default_pg(self, group: Any) -> None:
        if _thread.rank is None:
            self._default_pg = group
        else:
            _default.group = group


def _join_default_group(is_in_step: Callable[[], bool] = lambda: True) -> None:
    """Called on every rank, and again for each stage. A group of these ranks that the script has made stays."""
    if not _is_replicated():
        return
    import torch_xla.runtime as xr

    place = xr.global_ordinal(), xr.world_size(), xr.local_ordinal(), xr.local_device_count()
    with _lock:
        member = _members.setdefault(_thread.rank, _Member(*place))
        member.is_in_step = is_in_step
        if _thread.rank is None:
            _export_variables()
        else:  # they would be wrong for one of the two ranks, and code that finds one of them expects the others
            for name in _VARIABLES:
                os.environ.pop(name, None)
        if not dist.is_initialized() or (dist.get_rank(), dist.get_world_size()) != place[:2]:
            _set_default_group(member)


def _in_a_world_of_one() -> AbstractContextManager:
    if _thread.rank not in _members:
        return nullcontext()
    return _overriding(_default, group=_group_of_one(_thread.rank))


@functools.cache
def _group_of_one(key: Optional[int]) -> _XLAProcessGroup:
    return _make_group(_members[key], [0])


def _set_default_group(member: _Member) -> None:
    _install_world()
    c10d._world.default_pg = _make_group(member, list(range(member.world_size)))


def _install_world() -> None:
    if not isinstance(c10d._world, _RankWorld):
        inherited = c10d._world.default_pg if _thread.rank is None else None
        c10d._world = _RankWorld()
        c10d._world._default_pg = inherited  # type: ignore[assignment]


def _make_group(member: _Member, ranks: list[int], backend: str = "xla") -> _XLAProcessGroup:
    group = _XLAProcessGroup(member, alone=len(ranks) == 1, name=f"xla-{next(_group_numbers)}")
    world = c10d._world
    world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(ranks)}
    world.pg_names[group], world.pg_backend_config[group] = group.group_name, "cpu:xla,xla:xla"
    world.pg_to_tag[group] = f"ptd:{group.group_name}"
    world.pg_map[group] = (backend, dist.HashStore())
    torch._C._distributed_c10d._register_process_group(group.group_name, group)
    return group


def _export_variables() -> None:
    if (member := _members.get(_thread.rank)) is not None:
        os.environ.update({name: str(getattr(member, name.lower())) for name in _VARIABLES})


def _redirect_distributed() -> None:
    _install_world()
    _redirect(c10d.init_process_group, _init_process_group)
    _redirect(c10d.destroy_process_group, _destroy_process_group)
    _redirect(c10d._new_group_with_tag, _new_group)
    c10d._pickler = functools.partial(_DevicePickler, protocol=5)  # type: ignore[assignment,misc]
    os.register_at_fork(after_in_child=_export_variables)
    multiprocessing.current_process()._config["xla_rank"] = _Inheritance()  # type: ignore[attr-defined]


class _Inheritance:
    """``multiprocessing`` pickles a process's settings for each child that it does not fork."""

    def __reduce__(self) -> tuple:
        member = _members.get(_thread.rank)
        return _inherit, (member and [getattr(member, name.lower()) for name in _VARIABLES],)


def _inherit(place: Any) -> None:
    if place is not None:
        _members[None] = _Member(*place, thread=None)  # type: ignore[misc]
        _export_variables()
        _set_default_group(_members[None])


def _redirect(function: Callable, replacement: Callable) -> None:
    """Sends calls to ``replacement(function, ...)``, also those of a script that has imported the function by name."""
    body: Any = inspect.unwrap(function)
    kept = FunctionType(body.__code__, body.__globals__, body.__name__, body.__defaults__)
    body.__code__ = (lambda *args, _target, **kwargs: _target(*args, **kwargs)).__code__
    body.__kwdefaults__ = {"_target": functools.partial(replacement, kept)}
    body.__signature__ = inspect.signature(kept)


def _arguments(function: Callable, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _init_process_group(initialize: Callable, *args: Any, **kwargs: Any) -> None:
    """A script that says where its gloo ranks meet gets that group, if it can have one. Any other keeps ours."""
    member, given = _members.get(_thread.rank), _arguments(initialize, args, kwargs)
    if member is None or not isinstance(dist.group.WORLD, (_XLAProcessGroup, type(None))):
        return initialize(*args, **kwargs)
    has_address = given["store"] or given["init_method"] not in (None, "env://") or "MASTER_ADDR" in os.environ
    if _thread.rank is None and "gloo" in str(given["backend"]).lower() and has_address:
        c10d._world.default_pg = None
        return initialize(*args, **kwargs)
    if given["rank"] not in (-1, member.rank) or given["world_size"] not in (-1, member.world_size):
        raise ValueError(
            f"`torch.distributed.init_process_group` got `rank={given['rank']}, world_size={given['world_size']}` on"
            f" XLA rank {member.rank} of {member.world_size}. Remove the call: the rank has a process group already."
        )
    if not dist.is_initialized():
        with _lock:
            _set_default_group(member)
    return None


def _destroy_process_group(destroy: Callable, group: Any = None) -> None:
    """torch would forget the groups of the process's other rank too. Ours hold nothing that must be released."""
    if not isinstance(group or dist.group.WORLD, _XLAProcessGroup):
        destroy(group)
        _group_of_one.cache_clear()
    elif group is None or group is dist.group.WORLD:
        c10d._world.default_pg = None


def _new_group(create: Callable, *args: Any, **kwargs: Any) -> Any:
    world, given = dist.group.WORLD, _arguments(create, args, kwargs)
    if not isinstance(world, _XLAProcessGroup):
        return create(*args, **kwargs)
    everyone = list(range(world.size()))
    ranks = everyone if given["ranks"] is None else sorted(given["ranks"])
    if ranks != everyone and (len(ranks) != 1 or ranks[0] not in everyone):
        raise NotImplementedError(
            f"`torch.distributed.new_group` got the ranks {ranks}, but on XLA a group holds one rank or all"
            f" {world.size()}. Use `all_gather` on all ranks and pick those that you need, or torch_xla's collectives"
            " with `groups=`."
        )
    if world.rank() not in ranks:
        return dist.GroupMember.NON_GROUP_MEMBER
    return _make_group(world.member, ranks, "gloo" if given["backend"] == "gloo" else "xla")
