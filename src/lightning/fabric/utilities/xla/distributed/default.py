"""Stands apart from the group itself, which a build of torch without ``torch.distributed`` can't import."""

import threading
from typing import Any


class _Default(threading.local):
    # The rank's default group, where that is not the one of the whole process
    group: Any = None


_default = _Default()
