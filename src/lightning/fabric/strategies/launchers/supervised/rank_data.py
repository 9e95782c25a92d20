"""Tells whether the ranks hold the same datasets. If rank 0's share came back, a later stage would give it to all."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, Dataset, Sampler

from lightning.fabric.utilities.describing import _ITEMS, _checksum_of

_DATA = (Dataset, DataLoader, Sampler)


def _sample_data(roots: Sequence[Any]) -> dict[tuple[int, str], int]:
    """A checksum of a sample of each attribute that holds data, by its root's position and its name."""
    samples = {}
    for index, root in enumerate(roots):
        for name, value in list(getattr(root, "__dict__", {}).items()):
            items = dict.values(value) if type(value) is dict else value if type(value) in (list, tuple) else [value]
            if data := [item for item in islice(items, _ITEMS) if issubclass(type(item), _DATA)]:
                samples[index, name] = _checksum_of(data)
    return samples


def _differing(samples: Sequence[dict[tuple[int, str], int]]) -> set[tuple[int, str]]:
    return {key for own in samples for key in own if any(other.get(key) != own[key] for other in samples)}
