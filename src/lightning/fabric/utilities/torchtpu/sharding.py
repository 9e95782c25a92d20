"""What FSDP2 needs on TorchTPU."""

from torch.nn import Module

from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.torchtpu.runtime import _device


def _move_before_sharding(module: Module) -> None:
    """``fully_shard`` assigns to ``data``, which can't go from the CPU to a TPU. The meta device is left alone."""
    with _keep_parameters(module):
        module._apply(lambda tensor: tensor.to(_device()) if tensor.is_cpu else tensor)
