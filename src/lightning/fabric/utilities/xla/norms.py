"""Takes the norms of gradients within the step's graph."""

import functools

import torch
from torch import Tensor
from torch.linalg import vector_norm

from lightning.fabric.utilities.xla.collectives import _graph
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.distributed.reads import _watch_reads


def _lazy_norms(gradients: list[Tensor], order: float) -> list[Tensor]:
    """The norm of each gradient, and last that of all, if there are any. One rank may read them alone."""
    if not gradients:
        return []
    import torch_xla

    if _is_replicated() and any(torch_xla._XLAC._check_tensor_need_materialization(gradients)):
        _graph.has_pending_collectives = True  # their average
        _watch_reads()
    # On XLA, `Tensor.norm` gives 1 for the order infinity
    norms = [vector_norm(gradient.detach(), order) for gradient in gradients]
    dtype = functools.reduce(torch.promote_types, {norm.dtype for norm in norms})
    return [*norms, vector_norm(torch.stack([norm.to(dtype) for norm in norms]), order)]
