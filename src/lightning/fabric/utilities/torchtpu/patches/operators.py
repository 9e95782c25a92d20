"""The operators that TorchTPU gets wrong."""

import torch
from torch import nn

from lightning.fabric.utilities.kernels.examples import _buffers_of
from lightning.fabric.utilities.kernels.normalization import _with_running_statistics
from lightning.fabric.utilities.patches.operators import _mend_operators, _Row

_OPS = "https://github.com/google-pytorch/torch_tpu/tree/main/torch_tpu/ops"

_TABLE = (
    _Row(
        "Batch and instance norm never update their running statistics",
        "native_batch_norm _native_batch_norm_legit",
        _with_running_statistics,
        f"{_OPS}/native_batch_norm",
        _buffers_of(lambda: nn.BatchNorm1d(2), 4, 2),
    ),
)


def _mend() -> torch.library.Library:
    return _mend_operators(_TABLE, "PrivateUse1")
