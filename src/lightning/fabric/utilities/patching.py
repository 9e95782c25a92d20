"""A list of patches of other libraries."""

import threading
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple


class _Patch(NamedTuple):
    """One change to another library, which lasts as long as the process.

    Attributes:
        when: The moment at which it is applied.
        apply: Applies it. What this returns is kept alive, as a ``torch.library.Library`` must be.
        reason: What goes wrong without it.
        upstream: The report of that, or where we know of none, the code that has the behaviour.
        until: When it can go.

    """

    when: Enum
    apply: Callable[..., Any]
    reason: str
    upstream: str
    until: str


class _Patches:
    def __init__(self, *patches: _Patch) -> None:
        self.patches = patches
        self._applied: dict[_Patch, Any] = {}
        self._lock = threading.Lock()

    def apply(self, when: Enum, *args: Any) -> None:
        """Applies the patches of that moment in their order, once in a process. A second rank waits for that."""
        with self._lock:
            for patch in self.patches:
                if patch.when is when and patch not in self._applied:
                    self._applied[patch] = patch.apply(*args)
