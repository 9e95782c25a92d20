from typing import Any, Callable, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.strategies.launchers.xla_script import _become_script_rank
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning_tpu.graft import Amend, original


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    def __init__(self, strategy: "pl.strategies.XLAStrategy") -> None:
        original(_XLALauncher.__init__)(self, strategy)
        if _is_script_rank():
            _become_script_rank(strategy.num_processes)
            strategy._launched = True

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        if _is_script_rank():
            result = function(*args, **kwargs)
            self._strategy.barrier("end of the stage")  # after which every rank finds rank 0's files
            return result

        return original(_XLALauncher.launch)(self, function, *args, trainer=trainer, **kwargs)
