"""What a runtime provides so that the supervised launcher can run jobs on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

from lightning.fabric.strategies.launchers.supervised.job import _Job


class _Place(NamedTuple):
    rank: int
    local_rank: int
    world_size: int


class _Backend(ABC):
    """Made in the main process, which must not start the runtime. All but :meth:`spawn` is called on every rank."""

    name: str  # for messages
    stall_variable: str  # the environment variable that holds the stall time-out
    size: int  # the number of ranks on this host

    @abstractmethod
    def spawn(self, run_rank: Callable[[], None], fail: Callable[[BaseException, int, int], None]) -> None:
        """Forks workers through ``multiprocessing``, calls ``run_rank`` once for each rank, and waits for them.

        A worker that can't start its ranks calls ``fail`` with the error, its index and the number of workers.

        """

    @abstractmethod
    def place(self) -> _Place:
        """Where the calling rank stands."""

    @abstractmethod
    def enter_rank(self, job: _Job) -> _Job:
        """Prepares the calling rank, and returns the job for it to run: this one, or a copy."""

    def has_pending_collectives(self) -> bool:
        """Whether this rank has put off a collective, as a runtime that works in graphs does."""
        return False

    def flush(self) -> None:  # noqa: B027
        """Starts the work that this rank has put off, for which others may be waiting."""

    @abstractmethod
    def barrier(self, name: str) -> None:
        """Flushes, and waits for all ranks."""

    @abstractmethod
    def broadcast(self, obj: Any) -> Any:
        """Rank 0's object."""

    @abstractmethod
    def gather(self, obj: Any, name: str, receive: bool = True) -> Optional[list[Any]]:
        """Every rank's object in rank order, or ``None`` where ``receive`` is off."""
