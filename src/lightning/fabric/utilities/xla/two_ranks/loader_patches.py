"""Lets the ranks of a process share the patches that record how a ``DataLoader`` was built."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch.utils.data import BatchSampler, DataLoader

from lightning.fabric.utilities.data import _replace_dunder_methods

_lock = threading.Lock()
_patches = ExitStack()
_users = 0


@contextmanager
def _shared_loader_patches() -> Iterator[None]:
    """The first rank to enter patches the classes, and the last to leave restores them."""
    global _users
    with _lock:
        if not _users:
            for arguments in ((DataLoader, "dataset"), (BatchSampler, None)):
                _patches.enter_context(_replace_dunder_methods(*arguments))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _patches.close()
