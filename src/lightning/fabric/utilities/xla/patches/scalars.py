"""Keeps a rank that waits for a number from stopping the other rank of its process."""

from typing import Any

import torch
from torch import Tensor


def _read_scalars_without_the_gil() -> Any:
    """PyTorch holds the GIL while it reads a tensor that is passed for a number, as in ``add_(x, alpha=tensor)``.

    If that tensor depends on a collective, the other rank needs the GIL to get there. An operator that is called from
    Python releases it.

    """

    def read(tensor: Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.aten._local_scalar_dense.default(tensor)

    library = torch.library.Library("aten", "IMPL")
    library.impl("_local_scalar_dense", read, "AutogradXLA")
    return library
