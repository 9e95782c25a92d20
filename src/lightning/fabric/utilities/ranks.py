"""What loops, loaders and logging need of several ranks, in order to give the results of one device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Optional

from torch import Tensor


class _Ranks(ABC):
    """A strategy has one as ``_ranks`` while it runs several ranks that stand for one device.

    All ranks must call :meth:`gather` and :meth:`try_gather` in the same order.

    """

    # Ranks that share the work of each layer, and so get the same batches, count as one
    rank: int
    size: int
    # Whether the caller is inside `holding_all`
    holds_all = False

    @abstractmethod
    def gather(self, value: Any, name: str) -> list[Any]:
        """Every rank's value in rank order, with tensors on the CPU. ``name`` is for reports."""

    @abstractmethod
    def collect(self, value: Any, name: str, to_all: bool = False) -> list[Any]:
        """The value of every process, also of those that count as one rank. Only rank 0 is sure to get them."""

    @abstractmethod
    def try_gather(self, value: Any, name: str) -> Optional[list[Any]]:
        """As :meth:`gather` for small and plain values, but all get ``None`` if that would wait for the device."""

    @abstractmethod
    def reduce(self, tensor: Tensor, reduction: str) -> Tensor:
        """The mean, sum, min or max on the device."""

    @abstractmethod
    def pickle(self, value: Any) -> bytes:
        """What another rank can load as ``value``."""

    @abstractmethod
    def holding_all(self) -> AbstractContextManager:
        """For code that every rank runs on the data of all, so that gathering would count each row again.

        Inside, the world's size is 1, and gathers and reductions return what they are given. Each rank keeps its
        number, and barriers and broadcasts still span all, so that what a script leaves to rank 0 is done once.

        """

    @abstractmethod
    def apart(self) -> AbstractContextManager:
        """Suspends :meth:`holding_all`."""

    @abstractmethod
    def refusing_collectives(self, error: Callable[[str], BaseException]) -> AbstractContextManager:
        """Inside, a collective raises what ``error`` makes of its name, before it has waited for anything."""

    @abstractmethod
    def count_collectives(self) -> int:
        """A number that grows whenever this rank enters a collective."""

    @abstractmethod
    def predates_launch(self, iterable: Any) -> bool:
        """Whether an iterable is known to have been made before there were ranks."""

    @abstractmethod
    def signal(self) -> int:
        """The signal that has asked this rank's host to stop, or 0."""

    @abstractmethod
    def stop(self, signal: int) -> None:
        """Tells the launcher that all ranks have agreed to stop here."""


def _ranks_of(strategy: Any) -> Optional[_Ranks]:
    return ranks if isinstance(ranks := strategy._ranks, _Ranks) else None
