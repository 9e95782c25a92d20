from typing import Any, Callable, Optional, Union

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.plugins import CheckpointIO
from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.checkpoint_plugins import _completed, _saving_from_host
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @property  # type: ignore[override]
    @override
    def checkpoint_io(self) -> CheckpointIO:
        return _completed(self._checkpoint_io)

    @checkpoint_io.setter
    @override
    def checkpoint_io(self, io: Optional[CheckpointIO]) -> None:
        self._checkpoint_io = io

    @override
    def save_checkpoint(
        self,
        path: _PATH,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any] = None,
        filter: Optional[dict[str, Callable[[str, Any], bool]]] = None,
    ) -> None:
        with _saving_from_host(self):
            original(XLAStrategy.save_checkpoint)(self, path, state, storage_options, filter)
