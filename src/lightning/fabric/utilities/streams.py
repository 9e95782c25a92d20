"""Iterables, which no sampler can share between the ranks."""

import hashlib
import io
from typing import Any, Optional

from torch.utils.data import DataLoader, IterableDataset

from lightning.fabric.utilities.tensor_pickler import _is_local_code, _TensorPickler


def _checked(name: str, value: Any) -> Optional[bool]:
    if not isinstance(value, bool) and value is not None:
        raise TypeError(f"`{name}` should be True, False or None. Got {value!r}.")
    return value


def _is_stream(loader: Any) -> bool:
    return not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset)


class _NamingPickler(_TensorPickler):
    def reducer_override(self, obj: Any) -> Any:
        return (str, (obj.__qualname__,)) if _is_local_code(obj) else super().reducer_override(obj)


def _fingerprint(batch: Any) -> Optional[bytes]:
    """The same for equal batches on different ranks, or ``None`` for one that can't be pickled."""
    data = io.BytesIO()
    try:
        _NamingPickler(data, protocol=5).dump(batch)
    except Exception:
        return None
    return hashlib.sha256(data.getbuffer()).digest()
