import functools
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Optional

from lightning.fabric.utilities import data as upstream
from lightning_tpu.graft import original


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


@_shared_between_threads
@contextmanager
def _replace_dunder_methods(base_cls: type, store_explicit_arg: Optional[str] = None) -> Generator[None, None, None]:
    return original(upstream._replace_dunder_methods)(base_cls, store_explicit_arg)  # type: ignore[return-value]
