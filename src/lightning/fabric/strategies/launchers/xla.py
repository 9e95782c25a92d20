from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Union

from typing_extensions import override

from lightning.fabric.strategies.launchers import xla as upstream
from lightning.fabric.strategies.launchers.supervised.launcher import _launch_function
from lightning.fabric.strategies.launchers.xla_script import _join_script_ranks, _start_script_ranks
from lightning.fabric.utilities.xla.backend import _next_backend
from lightning_tpu.graft import Amend, original, removed

if TYPE_CHECKING:
    from lightning.fabric.strategies import XLAFSDPStrategy, XLAStrategy


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers are forked, so only what is sent back needs to be picklable.
        - Modules and optimizers among the arguments, callbacks and loggers end up as rank 0 has left them.
        - An error on any rank ends all workers, and is raised in the main process.

    """

    def __init__(self, strategy: Union["XLAStrategy", "XLAFSDPStrategy"]) -> None:
        original(_XLALauncher.__init__)(self, strategy)
        _join_script_ranks(strategy)

    def _start_script_ranks(self) -> bool:
        _start_script_ranks(self._strategy.num_processes)
        return True

    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        return _launch_function(self._strategy, _next_backend(self._strategy.num_processes), function, args, kwargs)

    _wrapping_function = removed


_rank_teardown = removed
