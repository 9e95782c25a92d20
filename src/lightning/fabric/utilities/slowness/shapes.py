"""The shapes of the tensors in a batch of any type."""

import dataclasses
from collections import UserDict
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

# By the format of a field's name, such as `batch[{!r}].{}`, and the keys that fill it
_Shapes = dict[tuple, tuple]

_MAX_ITEMS = 200  # a batch may refer to anything, such as its dataset or itself
_PLAIN = (str, bytes, int, float, bool, type(None))


def _shapes(batch: Any, name: str) -> _Shapes:
    found = {}
    items: list[tuple[tuple, Any]] = [((name,), batch)]
    for field, item in items:
        if isinstance(item, (Tensor, np.ndarray)):
            if not getattr(item, "is_nested", False):
                found[field] = item.shape
            continue
        form, parts = _parts(item)
        for key, part in parts:
            if len(items) >= _MAX_ITEMS:
                break
            if type(part) not in _PLAIN:
                items.append(((field[0] + form, *field[1:], key), part))
    return found


def _parts(item: Any) -> tuple[str, Iterable[tuple[Any, Any]]]:
    if isinstance(item, (dict, UserDict)):
        return "[{!r}]", item.items()
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return ".{}", zip(item._fields, item)
    if isinstance(item, (list, tuple)):
        is_column = len(item) > 8 and type(item[0]) in _PLAIN and type(item[-1]) in _PLAIN  # of texts or ids
        return "[{}]", () if is_column else enumerate(item)
    if dataclasses.is_dataclass(item):
        return ".{}", ((field.name, getattr(item, field.name, None)) for field in dataclasses.fields(item))
    return ".{}", getattr(item, "__dict__", {}).items()


def _describe_changes(batches: list[_Shapes]) -> str:
    """Names the fields whose shapes differ most often, with those shapes."""
    seen: dict[tuple, dict[str, None]] = {}
    for shapes in batches:
        for field, shape in shapes.items():
            seen.setdefault(field, {})[str(list(shape))] = None
    changing = sorted((field for field in seen if len(seen[field]) > 1), key=lambda field: -len(seen[field]))
    lines = []
    for field in changing[:3]:
        listing = ", ".join(list(seen[field])[:10]) + (", ..." if len(seen[field]) > 10 else "")
        lines.append(f"\n  `{field[0].format(*field[1:])}` has had {len(seen[field])} shapes: {listing}")
    if len(changing) > 3:
        lines.append(f"\n  and {len(changing) - 3} more fields change")
    return "".join(lines) or "\n  the batches differ in which tensors they hold"
