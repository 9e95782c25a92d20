from typing import Any

from typing_extensions import override

from lightning.fabric import wrappers as upstream
from lightning_tpu.graft import Amend, original


class _FabricModule(upstream._FabricModule, metaclass=Amend):
    @override
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._strategy._step_watch.on_forward(self, args, kwargs)
        return original(_FabricModule.forward)(self, *args, **kwargs)
