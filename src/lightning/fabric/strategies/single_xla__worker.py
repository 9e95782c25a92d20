from typing import Any

from typing_extensions import override

from lightning.fabric.strategies import single_xla as upstream
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.utilities.types import Optimizable
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    @override
    def _configure_launcher(self) -> None:
        from lightning.fabric.strategies.launchers.xla_spmd import _SPMDLauncher  # it imports a subclass
        from lightning.fabric.strategies.xla_spmd import _Sharding

        if isinstance(self, _Sharding):
            self._launcher = _SPMDLauncher(self)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, **kwargs)
        _exit_if_asked()
        return result
