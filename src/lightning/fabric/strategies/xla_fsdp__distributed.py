from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.xla.distributed.world import _join_default_group

        original(XLAFSDPStrategy.setup_environment)(self)
        _join_default_group()
