import os
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.launcher import _SupervisedLauncher
from lightning.fabric.strategies.launchers.supervised.rerun import _can_rerun, _is_script_rank, _rerun_script
from lightning.fabric.utilities.torchtpu.backend import _meeting_variables, _TorchTPUBackend


class _TorchTPULauncher(_SupervisedLauncher):
    def __init__(self, strategy: Any) -> None:
        super().__init__(strategy)
        self._is_only_rank = False  # of this host
        if _is_script_rank():
            strategy.cluster_environment.validate_settings(strategy.num_processes, strategy.num_nodes)
            strategy._setup_distributed()  # before the script can start the runtime

    def _start_script_ranks(self) -> bool:
        if _is_script_rank():
            return True
        if self._strategy.num_processes == 1:
            if "RANK" not in os.environ:
                os.environ.update(_meeting_variables(self._strategy.num_nodes))
            self._is_only_rank = True
            return True
        if not _can_rerun() or _current.launch is not None:
            raise TypeError(
                "Here, `fabric.launch()` needs to be called with a function: this is no script that can be started"
                " again for each of several ranks. Move the code that follows it into `def train(fabric): ...`, and"
                " call `fabric.launch(train)`."
            )
        os.environ.update(_meeting_variables(self._strategy.num_nodes))
        return _rerun_script(self._strategy.num_processes)

    @override
    def _backend(self) -> Optional[_TorchTPUBackend]:
        if self._is_only_rank or _is_script_rank():
            return None
        return _TorchTPUBackend(self._strategy.num_processes, self._strategy.num_nodes, self._strategy._timeout)
