from typing import TYPE_CHECKING, Any, Callable, Union

from typing_extensions import override

from lightning.fabric.strategies.launchers import xla as upstream
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.strategies.launchers.xla_script import _become_script_rank, _start_script_ranks
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from lightning.fabric.strategies import XLAFSDPStrategy, XLAStrategy


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    def __init__(self, strategy: Union["XLAStrategy", "XLAFSDPStrategy"]) -> None:
        original(_XLALauncher.__init__)(self, strategy)
        if _is_script_rank():
            _become_script_rank(strategy.num_processes)
            strategy._launched = True

    def _start_script_ranks(self) -> bool:
        _start_script_ranks(self._strategy.num_processes)
        return True

    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        if _is_script_rank():
            return function(*args, **kwargs)

        return original(_XLALauncher.launch)(self, function, *args, **kwargs)
