"""The operators that torch_xla gets wrong."""

import torch
import torch.nn.functional as F

from lightning.fabric.utilities.kernels.examples import _with_gradient
from lightning.fabric.utilities.kernels.general import _decomposed
from lightning.fabric.utilities.patches.operators import _mend_operators, _Row

_CSRC = "https://github.com/pytorch/xla/blob/v2.9.0/torch_xla/csrc"

_TABLE = (
    _Row(
        "The gradient of ELU, SELU and CELU takes the input for the output",
        "elu_backward",
        _decomposed,
        f"{_CSRC}/elementwise.cpp#L448",
        _with_gradient(F.elu, 8),
    ),
)


def _mend() -> torch.library.Library:
    return _mend_operators(_TABLE, "XLA")
