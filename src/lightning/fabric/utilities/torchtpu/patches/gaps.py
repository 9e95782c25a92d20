"""Gives TorchTPU the operators that it lacks: by PyTorch's decomposition, or else on the host."""

import functools
import re
import threading
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from lightning.fabric.utilities.kernels.call import _by_name, _Call, _invoke, _operator
from lightning.fabric.utilities.kernels.general import _decomposed, _on_host
from lightning.fabric.utilities.kernels.host import _overwrite

_SERVING_A_TPU = (
    "PrivateUse1",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
# These are about a tensor's memory, which a copy on the host doesn't share
_NOT_ON_A_COPY = re.compile(r"is_set_to|from_file|mkldnn|nested|_quantized|quantize_per|sparse")
# The first serves only sizes that divide, and the second counts the labels after a -1
_BADLY_DECOMPOSED = ("aten::adaptive_max_pool3d", "aten::multilabel_margin_loss_forward")


class _Decomposing(threading.local):
    operators: frozenset = frozenset()


_decomposing = _Decomposing()


def _fill_gaps() -> torch.library.Library:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    library = torch.library.Library("aten", "IMPL")
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        is_served = any(has_kernel(name, key) for key in _SERVING_A_TPU)
        if name.startswith("aten::") and not is_served and not _NOT_ON_A_COPY.search(name):
            library.impl(name, torch.compiler.disable(functools.partial(_stand_in, _operator(name))), "PrivateUse1")
    return library


def _stand_in(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """A decomposition may end in the operator itself, as that of a special function does."""
    call = _Call(operator, _by_name(operator, args, kwargs), rest=functools.partial(_invoke, operator, operator))
    outer = _decomposing.operators
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        if operator not in decomposition_table or operator in outer or operator._schema.name in _BADLY_DECOMPOSED:
            return _on_host(call)
        _decomposing.operators = outer | {operator}
        try:
            return _into_outs(call, _decomposed(call))
        finally:
            _decomposing.operators = outer


def _into_outs(call: _Call, result: Any) -> Any:
    """In bfloat16, some decompositions write to a float32 copy of their ``out``."""
    outs = [call.arguments[argument.name] for argument in call.operator._schema.arguments if argument.is_out]
    if len(outs) == 1 and result is not outs[0]:
        return _overwrite(outs[0], result)
    return result
