from typing_extensions import override

from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        _finish_writes(self._checkpoint_io)  # a callback may just have saved, in a worker that is about to end
