import functools

from typing_extensions import override

from lightning.fabric.plugins.environments import xla as upstream
from lightning.fabric.utilities.xla.start_up import _noted_host_index
from lightning_tpu.graft import Amend, original


class XLAEnvironment(upstream.XLAEnvironment, metaclass=Amend):
    @override
    @functools.lru_cache(maxsize=1)  # noqa: B019
    def node_rank(self) -> int:
        if (index := _noted_host_index()) is not None:
            return index
        return original(XLAEnvironment.node_rank)(self)
