"""The points of a pass over a loader at which it can be taken up again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Optional

from lightning.fabric.utilities.random_streams import _Streams


class _Pass:
    """This base starts at the first batch and notes nothing. The Trainer's training loaders get one that resumes."""

    # The steps that an earlier process has made in this pass
    first_step = 0

    def ordering(self, loader: Any) -> dict[str, Any]:
        """The attributes with which a ``DataLoader`` leads its indices through :meth:`indices`."""
        return {}

    def indices(self, order: Iterable, agree: Callable[[Iterator], Iterator] = iter) -> Iterator:
        """The indices of each batch that is still to come. ``agree`` gives all ranks the same."""
        return agree(iter(order))

    def open(self, loader: Any, streams: Optional[_Streams] = None, noise_rank: Optional[int] = None) -> Iterator:
        """Starts an iterable, which will draw from ``streams`` after its first batch."""
        return iter(loader)

    def rest(self, batches: Iterator) -> Iterator:
        """Those that are still to come, unless :meth:`indices` has seen to that."""
        return batches
