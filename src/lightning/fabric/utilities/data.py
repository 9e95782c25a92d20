import functools
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any, Callable

from lightning.fabric.utilities import data as upstream


def _shared_between_threads(patch: Callable) -> Callable:
    """For a context that patches a class: the first thread to enter patches it, and the last to leave restores it."""
    lock = threading.Lock()
    uses: dict[type, tuple[list[int], ExitStack]] = {}

    @contextmanager
    @functools.wraps(patch)
    def shared(base_cls: type, *args: Any, **kwargs: Any) -> Generator[None, None, None]:
        thread = threading.get_ident()
        with lock:
            threads, patches = uses.setdefault(base_cls, ([], ExitStack()))
            if set(threads) <= {thread}:
                patches.enter_context(patch(base_cls, *args, **kwargs))
            threads.append(thread)
        try:
            yield
        finally:
            with lock:
                threads.remove(thread)
                if not threads:
                    uses.pop(base_cls)[1].close()

    return shared


_replace_dunder_methods = _shared_between_threads(upstream._replace_dunder_methods)
