from typing import Any, Callable

from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.objects import _broadcast_object
from lightning.fabric.utilities.xla.pod import _differs_between_hosts, _is_pod
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def _differs_between_hosts(self, path: _PATH) -> bool:
        return _differs_between_hosts(path)

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        if not _is_pod():
            return function()
        import torch_xla.runtime as xr

        return _broadcast_object(function() if xr.global_ordinal() == 0 else None, src=0)
