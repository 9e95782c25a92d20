from typing import Any

from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.distributed.reads import _stop_watching_reads
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.xla.distributed.world import _join_default_group

        original(XLAFSDPStrategy.setup_environment)(self)
        _join_default_group()

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = original(XLAFSDPStrategy.optimizer_step)(self, optimizer, **kwargs)
        _stop_watching_reads()
        return result
