"""Reads from an XLA device, where every read waits for all the work that has been started."""

from torch import Tensor


def _read_together(tensors: list[Tensor]) -> list[Tensor]:
    """Copies XLA tensors to the CPU in one transfer."""
    if not tensors:
        return []
    import torch_xla

    # Reading a tensor that is still pending would compute it in a graph of its own, and again in the step's
    torch_xla.sync()
    return torch_xla._XLAC._xla_get_cpu_tensors([
        tensor.detach() if tensor.requires_grad else tensor for tensor in tensors
    ])


def _tensor_id(tensor: Tensor) -> int:
    """The same for an XLA tensor and what is detached from it."""
    import torch_xla

    return torch_xla._XLAC._xla_get_tensor_id(tensor)
