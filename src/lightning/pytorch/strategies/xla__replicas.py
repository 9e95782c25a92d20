from functools import partial

from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.host_collectives import _exchange_on_host
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.xla.buffers import _broadcast_buffers
from lightning.fabric.utilities.xla.gradients import _average_gradients, _when_backward_ends
from lightning.fabric.utilities.xla.replicas import _agree_on_gradients, _replicas_differ
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _has_drifted = False

    @override
    def setup_environment(self) -> None:
        _context.agree_on_gradients = partial(_agree_on_gradients, _exchange_on_host)
        original(XLAStrategy.setup_environment)(self)

    @override
    def pre_backward(self, closure_loss: Tensor) -> None:
        def average() -> None:
            _average_gradients(self._weight_owners())
            self._graph_control.flush()  # so that one rank can read a gradient alone

        # The module's own `backward` may go on to use the gradients
        is_custom = is_overridden("backward", self.lightning_module)
        if is_custom and closure_loss.requires_grad and not _context.accumulates_gradients:
            closure_loss.register_hook(lambda _: _when_backward_ends(average))

    def _sync_buffers(self, statistics: bool = True) -> None:
        _broadcast_buffers(self.lightning_module, _exchange_on_host, statistics)  # type: ignore[arg-type]

    def _compare_replicas(self) -> None:
        self._has_drifted = self._has_drifted or _replicas_differ(self._weight_owners(), _exchange_on_host)
