from typing import Any, Callable

from lightning.fabric import fabric as upstream
from lightning.fabric.strategies.launchers.launcher import _Launcher
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def launch(self, function: Callable[["Fabric"], Any] = upstream._do_nothing, *args: Any, **kwargs: Any) -> Any:
        launcher = self._strategy.launcher
        is_script = function is upstream._do_nothing and not upstream._is_using_cli()
        if is_script and isinstance(launcher, _Launcher) and launcher._start_script_ranks():
            return self._wrap_and_launch(function, self)

        return original(Fabric.launch)(self, function, *args, **kwargs)
