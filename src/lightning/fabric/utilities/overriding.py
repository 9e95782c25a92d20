from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def _overriding(obj: Any, **attributes: Any) -> Iterator[None]:
    """Gives ``obj`` other attributes within the block."""
    previous = {name: vars(obj)[name] for name in attributes if name in vars(obj)}
    vars(obj).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(obj)[name]
        vars(obj).update(previous)
