import copy
import queue
from typing import Any, Callable, Optional, Union

import torch.multiprocessing as mp
from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning.pytorch.strategies.launchers.multiprocessing import _GlobalStateSnapshot
from lightning_tpu.graft import Amend


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    @override
    def _wrapping_function(
        self,
        process_idx: int,
        trainer: Optional["pl.Trainer"],
        function: Callable,
        args: Any,
        kwargs: Any,
        return_queue: Union[mp.SimpleQueue, queue.Queue],
        global_states: Optional[_GlobalStateSnapshot] = None,
    ) -> None:
        import torch_xla.runtime as xr

        if xr.addressable_device_count() > 1:
            # Each thread of a TPU v2 or v3 process trains a copy. Only rank 0 uses the loggers, so they need none.
            shared = {id(logger): logger for logger in (trainer.loggers if trainer else ())}
            self, trainer, function, args, kwargs = copy.deepcopy((self, trainer, function, args, kwargs), shared)

        results = function(*args, **kwargs)

        # The strategy can't tell: after its teardown, every rank reads as 0
        if (xr.local_ordinal() if xr.world_size() > xr.local_device_count() else xr.global_ordinal()) == 0:
            output = results if trainer is None else self._collect_rank_zero_results(trainer, results)
            return_queue.put(upstream.move_data_to_device(output, "cpu"))

        upstream._rank_teardown(xr.local_ordinal())
