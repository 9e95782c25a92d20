from typing import Any

from typing_extensions import override

from lightning.fabric import wrappers as upstream
from lightning.fabric.utilities.sharing.steps import _in_steps
from lightning_tpu.graft import Amend, original


class _FabricModule(upstream._FabricModule, metaclass=Amend):
    @override
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._strategy._step_watch.on_forward(self, args, kwargs)
        return original(_FabricModule.forward)(self, *args, **kwargs)


class _FabricDataLoader(upstream._FabricDataLoader, metaclass=Amend):
    # Where several ranks stand for one device: the loader that gives this rank its part, and their strategy
    _shared: Any = None
    _strategy: Any = None

    __iter__ = _in_steps(upstream._FabricDataLoader.__iter__)
