"""All that the processes of one launch share."""

import ctypes
import gc
import itertools
import mmap
import os
import random
from typing import Any

from lightning_utilities.core.inheritance import get_all_subclasses
from torch.utils.data import IterableDataset

from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.board import _ProgressBoard
from lightning.fabric.strategies.launchers.supervised.channel import _Channel
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.patches.file_systems import _ready_for_fork
from lightning.fabric.strategies.launchers.supervised.patches.notebook import _NotebookOutput
from lightning.fabric.strategies.launchers.supervised.pickling import _all_classes


class _Launch:
    """The main process makes it, and the others inherit it."""

    def __init__(self, job: _Job, backend: _Backend) -> None:
        # Lightning's loggers import its strategies, which import this
        from lightning.fabric.strategies.launchers.supervised.loggers import _LaunchedLoggers

        self.job = job
        self.backend = backend
        self.world_size = 0  # known in the workers
        self.classes = _all_classes()
        self.iterables = _iterables_at_launch(job)
        self.loggers = _LaunchedLoggers(job, self.classes)
        self.board = _ProgressBoard(backend.size)
        # One for each local rank, and the last for the spawner
        self.channels, self.worker_channels = zip(*(_Channel.pair() for _ in range(backend.size + 1)))
        self.links_to_rank_zero = [_Channel.pair() for _ in range(backend.size)]  # by local rank
        self.flush_request = _Channel.pair()
        self.notebook = _NotebookOutput(backend.size)
        self.stacks = os.pipe()
        self.open_prompts = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))  # at which rank 0 waits for the user
        self.rescue_token = os.pipe()  # holds one byte, for the first rank that fails
        os.write(self.rescue_token[1], b"1")
        os.set_blocking(self.rescue_token[0], False)
        self.main_pid = os.getpid()
        self.random_state = random.getstate()
        self.file_systems = _ready_for_fork()

    def close(self) -> None:
        self.notebook.close()
        for channel in itertools.chain(
            self.channels, self.worker_channels, self.flush_request, *self.links_to_rank_zero
        ):
            channel.close()
        for descriptor in (*self.stacks, *self.rescue_token):
            os.close(descriptor)


def _iterables_at_launch(job: _Job) -> list[Any]:
    """The job's arguments and all iterable datasets. None of them has been told a rank."""
    classes = {cls for cls in get_all_subclasses(IterableDataset) if not cls.__module__.startswith("torch.")}
    heap = gc.get_objects() if classes else []
    return [*job.args, *job.kwargs.values(), *itertools.compress(heap, map(classes.__contains__, map(type, heap)))]
