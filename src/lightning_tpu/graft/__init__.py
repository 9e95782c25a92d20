"""The three names that an edit in ``src/lightning`` may import from us. An export leaves no trace of them."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

# Assigned to the name of a member of Lightning's that goes
removed: Any = object()


class Amend(ABCMeta):
    """Marks a class body as changes to its only base, a class of Lightning's. No subclass is created.

    ``super()`` in such a body means the base's parent, as it will once the body is exported into the base.

    """

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        (target,) = bases
        if (cell := body.pop("__classcell__", None)) is not None:
            cell.cell_contents = target
        vars(sys.modules[body["__module__"]]).setdefault("__amendments__", {})[name] = body
        return target


def original(function: _F) -> _F:
    """Lightning's own version of the calling function.

    Grafting gives each function an ``original`` of its own, and an export writes that version's body in place of the
    call. ``function`` names it for readers and type checkers.

    """
    raise RuntimeError(f"Lightning has no version of {function!r} here. Call `original` in the member's own body.")
