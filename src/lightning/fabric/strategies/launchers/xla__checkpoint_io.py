from typing import Any, Callable

from typing_extensions import override

from lightning.fabric.strategies.launchers import xla as upstream
from lightning.fabric.utilities.pending_writes import _finish_writes, _FinishingWrites
from lightning_tpu.graft import Amend, original


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        _finish_writes(self._strategy._checkpoint_io)  # a fork would get the plugin without its thread
        function = _FinishingWrites(function, self._strategy)
        return original(_XLALauncher.launch)(self, function, *args, **kwargs)
