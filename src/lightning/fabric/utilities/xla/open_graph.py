"""Where a graph ends between two batches."""

import threading
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from lightning.fabric.utilities.types import _Stateful


class _OpenGraph(threading.local):
    continues = False


_open_graph = _OpenGraph()


def _leave_graph_open() -> None:
    """Lets work that follows the optimizer's step join the next step's graph, in place of running as one of its own."""
    _open_graph.continues = True


def _continues_graph() -> bool:
    """Whether the graph stays open for the next batch. That holds for one batch, so ask once."""
    continues, _open_graph.continues = _open_graph.continues, False
    return continues


class _GraphPerBatch:
    """Ends the graph after each batch. A loop without an optimizer step would otherwise compile one for all batches."""

    def __init__(self, dataloader: DataLoader) -> None:
        vars(self).update(getattr(dataloader, "__dict__", {}))
        self._batches = dataloader
        if isinstance(dataloader, _Stateful):
            self.state_dict, self.load_state_dict = dataloader.state_dict, dataloader.load_state_dict

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        import torch_xla

        for batch in self._batches:
            yield batch
            torch_xla.sync()
