from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.utilities.overriding import _overriding


@contextmanager
def _drawing_once(bar: Any, enabled: bool) -> Iterator[None]:
    """Draws a tqdm bar at the end of the block, however often the block asks for that."""
    if not enabled or bar is None:
        yield
        return
    requests = []
    with _overriding(bar, refresh=lambda *args, **_: requests.append(args)):
        yield
    if requests:
        bar.refresh()
