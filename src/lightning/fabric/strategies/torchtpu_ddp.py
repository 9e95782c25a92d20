from typing import Any, Optional, Union

from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.ddp import DDPStrategy
from lightning.fabric.strategies.single_torchtpu import _OnTorchTPU
from lightning.fabric.utilities.torchtpu.collectives import _all_reduce, _TorchTPUCollectives
from lightning.fabric.utilities.types import ReduceOp


class _TorchTPURanks(_TorchTPUCollectives, _OnTorchTPU):
    """What TorchTPU's parallel strategies have in common."""

    def all_reduce(
        self, tensor: Tensor, group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = "mean"
    ) -> Tensor:
        return _all_reduce(tensor, group, reduce_op)


class TorchTPUDDPStrategy(_TorchTPURanks, DDPStrategy):
    """Strategy for data-parallel training on several TPU chips through TorchTPU."""

    @override
    def _determine_ddp_device_ids(self) -> None:
        """With ids, the module would be wrapped on a CUDA stream."""
