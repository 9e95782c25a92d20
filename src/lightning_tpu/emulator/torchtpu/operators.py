"""Runs on the host what TorchTPU has and the CPU's plugin can't compile. Their kernels are thus not tested here."""

import functools
import warnings
from typing import Any

import torch
from torch._C import DispatchKey

from lightning_tpu.edits.fabric.utilities.kernels.call import _operator
from lightning_tpu.edits.fabric.utilities.kernels.host import _run_on_host

# The plugin's StableHLO is too old for a scan
_SCANS = (
    "cumsum.out cumprod.out _cummax_helper _cummin_helper _logcumsumexp _logcumsumexp.out masked_scatter_ masked_select"
    " masked_select.out repeat_interleave.Tensor repeat_interleave.Tensor_out _unique2 unique_consecutive"
    " unique_dim_consecutive _embedding_bag _embedding_bag_forward_only _embedding_bag_backward _ctc_loss"
    " _ctc_loss.Tensor _ctc_loss_backward _ctc_loss_backward.Tensor segment_reduce"
)
_COMPOSITES = "repeat_interleave.self_Tensor ctc_loss.IntList ctc_loss.Tensor"
# Only the TPU's compiler has this call
_LU = "linalg_lu_factor_ex.out linalg_lu.out linalg_inv_ex.inverse _linalg_solve_ex.result"


@functools.cache
def supply_operators() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for operator in map(_operator, f"{_SCANS} {_LU}".split()):
            library.impl(operator, functools.partial(_run_on_host, operator), "PrivateUse1")
        # PyTorch's own versions of these call one of the above
        for operator in map(_operator, _COMPOSITES.split()):
            for key in ("PrivateUse1", "AutogradPrivateUse1"):
                library.impl(operator, functools.partial(_as_composite, operator), key)
    return library


def _as_composite(operator: Any, input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """The host has no ``ctc_loss`` in bfloat16."""
    wide = input.float() if input.dtype == torch.bfloat16 else input
    return operator._op_dk(DispatchKey.CompositeImplicitAutograd, wide, *args, **kwargs).to(input.dtype)
