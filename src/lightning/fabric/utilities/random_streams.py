"""Which generators a thread's random numbers on the host come from.

All ranks start from the same global generators of ``torch``, ``numpy`` and ``random``, so that they agree on splits and
orders. Datasets and steps draw from generators of their own, which leaves the global ones alike. A patch leads the
calls to what is chosen here.

"""

import functools
import hashlib
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional

import numpy as np
import torch

from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states


def _seed_from(*key: Any) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "little")


class _Streams:
    """A generator for each library, which is made when it is first used. Equal keys give equal numbers."""

    def __init__(self, *key: Any) -> None:
        self._key = key

    @functools.cached_property
    def torch(self) -> Any:
        return torch.Generator().manual_seed(_seed_from("torch", *self._key))

    @functools.cached_property
    def numpy(self) -> Any:
        return np.random.RandomState(_seed_from("numpy", *self._key))

    @functools.cached_property
    def python(self) -> random.Random:
        return random.Random(_seed_from("python", *self._key))  # noqa: S311


class _Own(threading.local):
    # The rank's global generators, where another rank of the process has the real ones
    base: Optional[_Streams] = None
    # What the thread draws from, or `None` for the real global generators
    streams: Optional[_Streams] = None
    # If set, an array of random numbers depends on this rank too. A single number and a permutation don't.
    noise_rank: Optional[int] = None


_own = _Own()


@contextmanager
def _drawing_from(streams: Optional[_Streams], noise_rank: Optional[int] = None) -> Iterator[None]:
    """``None`` stands for the rank's global generators."""
    previous = _own.streams, _own.noise_rank
    _own.streams, _own.noise_rank = streams or _own.base, noise_rank
    try:
        yield
    finally:
        _own.streams, _own.noise_rank = previous


def _is_in_step() -> bool:
    """A step that seeds asks for particular numbers, whichever rank runs it. Elsewhere the ranks' devices differ."""
    return _own.streams is not _own.base


def _current_key() -> int:
    """A number that stands for where the thread's generators are, and that doesn't move them."""
    states = _collect_rng_states(include_cuda=False)
    _, words, position, *_ = states["numpy"]
    return _seed_from(states["torch"].numpy().tobytes(), hash(states["python"][1]), words.tobytes(), position)


def _common_key(ranks: _Ranks) -> int:
    """Rank 0's key, unless the script has given this rank another seed on purpose."""
    own = torch.initial_seed(), _current_key()
    seed, key = ranks.gather(own, "comparison of random streams")[0]
    return key if seed == own[0] else own[1]


@contextmanager
def _drawing_as_rank_zero(ranks: _Ranks) -> Iterator[None]:
    """A rank goes on from there afterwards, unless the script has given it another seed on purpose."""
    own = torch.initial_seed(), _collect_rng_states(include_cuda=False)
    seed, states = ranks.gather(None if ranks.rank else own, "broadcast of random streams")[0]
    _set_rng_states(states)
    yield
    if seed != own[0]:
        _set_rng_states(own[1])


def _separate_streams() -> None:
    """For a rank that shares its process: global generators of its own, in the state of the real ones."""
    streams = _Streams()
    streams.torch.manual_seed(torch.initial_seed()).set_state(torch.get_rng_state())
    streams.numpy.set_state(np.random.get_state())
    streams.python.setstate(random.getstate())
    _own.base = _own.streams = streams
