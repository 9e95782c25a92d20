from functools import partial
from typing import Any, Callable, Optional, Union

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.host_collectives import _exchange_on_host
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.replicas import _Owners, _owners_in
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.buffers import _broadcast_buffers
from lightning.fabric.utilities.xla.replicas import _agree_on_gradients, _replicas_differ
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _has_drifted = False

    @override
    def setup_environment(self) -> None:
        _context.agree_on_gradients = partial(_agree_on_gradients, _exchange_on_host)
        original(XLAStrategy.setup_environment)(self)

    def _after_backward(self, owners: _Owners) -> None:
        for owner in owners.values():
            if isinstance(owner, Module):
                _broadcast_buffers(owner, _exchange_on_host)
        original(XLAStrategy._after_backward)(self, owners)

    @override
    def save_checkpoint(
        self,
        path: _PATH,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any] = None,
        filter: Optional[dict[str, Callable[[str, Any], bool]]] = None,
    ) -> None:
        if self._launched and not self._has_drifted:
            self._has_drifted = _replicas_differ(_owners_in(state), _exchange_on_host)
        original(XLAStrategy.save_checkpoint)(self, path, state, storage_options, filter)
