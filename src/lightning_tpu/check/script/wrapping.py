"""Puts a function around one of another library's."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


def around(path: str) -> Callable[[Callable], None]:
    """Replaces ``module:name`` or ``module:Class.name``. The decorated function gets the old one first."""
    module, _, member = path.partition(":")
    *classes, name = member.split(".")
    owner = functools.reduce(getattr, classes, importlib.import_module(module))

    def replace(wrapper: Callable) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, replacement)

    return replace
