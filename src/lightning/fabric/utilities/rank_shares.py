"""The other ranks' values of attributes that a launch has left different on each rank.

The caller's object holds rank 0's. The others wait here, pickled, so that each rank goes on from its own.

"""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from lightning.fabric.utilities.describing import _checksum_of
from lightning.fabric.utilities.rank_zero import rank_zero_warn

_ABSENT = ...  # stands for an attribute that is not there


class _Share(NamedTuple):
    identity: int  # of the caller's value
    checksum: int
    world_size: int
    others: dict[int, Any]  # by rank
    referred: dict[int, Any]  # the objects of this process that those refer to, weakly, by their number
    # If `setup` has made it: what it and the flags that `setup` sets were before
    before_setup: dict[str, Any]

    def held(self) -> "_Share":
        return self._replace(referred={number: reference() for number, reference in self.referred.items()})


_shares: dict[int, dict[str, _Share]] = {}  # by their holder's `id`


def _keep_share(
    holder: Any,
    name: str,
    world_size: int,
    others: dict[int, Any],
    referred: dict[int, Any],
    before_setup: dict[str, Any],
) -> None:
    if id(holder) not in _shares:
        weakref.finalize(holder, _shares.pop, id(holder), None)
    value = vars(holder).get(name)
    weak = {
        number: weakref.ref(obj) if type(obj).__weakrefoffset__ else (lambda obj=obj: obj)
        for number, obj in referred.items()
    }
    _shares.setdefault(id(holder), {})[name] = _Share(
        id(value), _checksum_of(value), world_size, others, weak, before_setup
    )


def _shares_of(holder: Any) -> Iterator[tuple[str, _Share]]:
    """A value that the caller has changed since is meant for all ranks."""
    for name, share in list(_shares.get(id(holder), {}).items()):
        value = vars(holder).get(name)
        if (id(value), _checksum_of(value)) == share[:2]:
            yield name, share
        else:
            del _shares[id(holder)][name]


def _undo_shares(holder: Any, devices: int) -> None:
    """For a stage on another number of devices, whose ``setup`` must make them again."""
    for name, share in _shares_of(holder):
        if len(share.others) + 1 == devices or not share.before_setup:
            continue
        del _shares[id(holder)][name]
        if id(share.before_setup[name]) == share.identity:
            rank_zero_warn(
                f"`{type(holder).__name__}.{name}` holds what `setup` has put there for one of several ranks."
                " Unless `setup` fills it anew, make a new object for this stage."
            )
            continue
        for attribute, value in share.before_setup.items():
            vars(holder).pop(attribute, None) if value is _ABSENT else vars(holder).update({attribute: value})
