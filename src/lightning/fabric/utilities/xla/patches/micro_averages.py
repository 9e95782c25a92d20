"""Makes torchmetrics' multiclass functions work on XLA with ``average="micro"``.

They call ``sum(dim=0)`` on counts that have no dimensions, which torch allows and torch_xla doesn't.
"""

import functools
import sys
from typing import Any, Callable

import torch
from torch import Tensor

_MODULES = ("accuracy", "f_beta", "hamming", "negative_predictive_value", "precision_recall", "specificity")
_COUNT = "_multiclass_stat_scores_update"


def _allow_micro_averages() -> None:
    for name in _MODULES:
        module = sys.modules.get(f"torchmetrics.functional.classification.{name}")
        if hasattr(module, _COUNT):
            setattr(module, _COUNT, _with_a_dimension(getattr(module, _COUNT)))


def _with_a_dimension(count: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    @functools.wraps(count)
    def count_on_xla(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        counts = count(*args, **kwargs)
        return torch.atleast_1d(counts) if counts[0].device.type == "xla" else counts

    return count_on_xla
