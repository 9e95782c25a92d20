"""The ranks of a strategy for several TPU cores, as loops and loaders see them."""

import functools
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Optional

from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.host_collectives import _gather_on_host
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.launchers.supervised.stopping import _requested_signal
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.patches.index import _PATCHES, _When
from lightning.fabric.utilities.rank_context import _collectives, _context, _host
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.tensor_pickler import _to_bytes

_STILL_SHARED = ("barrier", "broadcast", "reduce_boolean_decision")


class _TPURanks(_Ranks):
    """A runtime supplies the two abstract methods. Ranks that ``torchrun`` has started have one too."""

    def __init__(self, strategy: Any, tensor_parallel_size: int = 1) -> None:
        self._strategy, self._copies = strategy, tensor_parallel_size
        self.rank, self.size = strategy.global_rank // self._copies, strategy.world_size // self._copies
        self._holding = ExitStack()
        _PATCHES.apply(_When.RANKS)
        if getattr(_context.on_collective, "func", None) is not _enter_collective:
            _context.on_collective = functools.partial(_enter_collective, _context.on_collective)

    def __reduce__(self) -> tuple:
        return type(None), ()  # the ranks are not those of another process

    @abstractmethod
    def _gather_bytes(self, data: bytes, name: str) -> list[bytes]:
        """Of any length, and between hosts too."""

    @abstractmethod
    def _in_default_group(self, group: Any) -> AbstractContextManager:
        """Inside, ``group`` is this rank's default group of ``torch.distributed``."""

    @override
    def gather(self, value: Any, name: str) -> list[Any]:
        data = self.pickle(value)
        with self.apart():
            ranks = _host.exchange(data, name) or self._gather_bytes(data, name)
        return [pickle.loads(its) for its in ranks[:: self._copies]]  # noqa: S301

    @override
    def collect(self, value: Any, name: str, to_all: bool = False) -> list[Any]:
        with self.apart():
            if to_all or _current.launch is None:
                return list(map(pickle.loads, self._gather_bytes(self.pickle(value), name)))
            if _spans_hosts():
                return _current.launch.backend.gather(_Portable(value), name, _current.progress.rank == 0) or []
            return _gather_on_host(_Portable(value), name) or []

    @override
    def try_gather(self, value: Any, name: str) -> Optional[list[Any]]:
        return _host.exchange(value, name)

    @override
    def reduce(self, tensor: Tensor, reduction: str) -> Tensor:
        result = self._strategy.reduce(tensor, reduce_op=reduction)
        return result / self._copies if reduction == "sum" and self._copies > 1 else result

    @override
    def pickle(self, value: Any) -> bytes:
        return _to_bytes(_Portable(value))

    @contextmanager
    @override
    def holding_all(self) -> Iterator[None]:
        self._hold_all()
        try:
            yield
        finally:
            self._holding.close()

    @contextmanager
    @override
    def apart(self) -> Iterator[None]:
        held = self.holds_all
        self._holding.close()
        try:
            yield
        finally:
            if held:
                self._hold_all()

    def _hold_all(self) -> None:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.patches.group_of_one import _GroupOfOne

        def keep(name: str, value: Any, *_: Any, **__: Any) -> Any:
            _collectives.enter(name)
            return value.unsqueeze(0) if name == "all_gather" else value

        strategy, enter = self._strategy, self._holding.enter_context
        rank = _RankHoldingAll(strategy.global_rank)
        methods = {name: self.apart()(getattr(strategy, name)) for name in _STILL_SHARED}
        methods.update({name: functools.partial(keep, name) for name in ("all_gather", "reduce")})
        if "_group" not in vars(self):
            self._group = _GroupOfOne(rank, methods["broadcast"], methods["barrier"], _collectives.enter)
        enter(_overriding(self, holds_all=True))
        enter(_overriding(strategy, **methods))
        enter(_overriding(strategy.cluster_environment, world_size=lambda: 1, global_rank=lambda: rank))
        enter(self._in_default_group(self._group))

    @override
    def refusing_collectives(self, error: Callable[[str], BaseException]) -> AbstractContextManager:
        return _overriding(_collectives, error=error)

    @override
    def count_collectives(self) -> int:
        return _collectives.count

    @override
    def predates_launch(self, iterable: Any) -> bool:
        return _current.launch is not None and any(iterable is other for other in _current.launch.iterables)

    @override
    def signal(self) -> int:
        return _requested_signal()

    @override
    def stop(self, signal: int) -> None:
        _current.launch.board.request_stop(signal)
        _current.progress.stopping = True


def _of_real_rank(name: str) -> Any:
    return lambda rank, *args: getattr(rank.real_rank, f"__{name}__")(*args)


class _RankHoldingAll(int):
    """Compares and prints as the real rank, and is 0 as an index and in arithmetic.

    So ``if rank == 0`` still picks one rank to write a file, while ``gathered[rank]``, ``rank * batch_size`` and
    ``rows[rank::world_size]`` fit a world of one.

    """

    real_rank: int
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_of_real_rank, ("eq", "ne", "lt", "le", "gt", "ge"))
    __bool__, __hash__, __format__, __repr__, __str__ = map(_of_real_rank, ("bool", "hash", "format", "repr", "str"))

    def __new__(cls, rank: int) -> "_RankHoldingAll":
        self = super().__new__(cls, 0)
        self.real_rank = rank
        return self

    def __reduce__(self) -> tuple:
        return int, (self.real_rank,)


def _enter_collective(report: Callable[[str], None], name: str) -> None:
    _collectives.enter(name)
    report(name)
