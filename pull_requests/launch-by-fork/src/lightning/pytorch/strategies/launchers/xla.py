from typing import Any, Callable, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning_tpu.graft import Amend

# `xmp.spawn` pickles its arguments, which can fail or block, so the workers look their job up here
_jobs: dict[int, tuple] = {}


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers inherit the job through ``fork``, so it is not pickled.
    """

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        is_fitting = trainer is not None and trainer.state.fn == upstream.TrainerFn.FITTING
        if self._already_fit and is_fitting:
            return super().launch(function, *args, trainer=trainer, **kwargs)  # which refuses a second `fit`

        return_queue = upstream.mp.Manager().Queue()

        import torch_xla.distributed.xla_multiprocessing as xmp

        _jobs[id(self)] = (self, trainer, function, args, kwargs)
        try:
            nprocs = 1 if self._strategy.num_processes == 1 else None  # `None` stands for all devices
            xmp.spawn(_run_job, args=(id(self), return_queue), nprocs=nprocs, start_method=self._start_method)
        finally:
            del _jobs[id(self)]

        worker_output = return_queue.get()
        if trainer is not None:
            self._already_fit |= is_fitting
            self._recover_results_in_main_process(worker_output, trainer)
        return worker_output if trainer is None else worker_output.trainer_results


def _run_job(process_idx: int, key: int, return_queue: Any) -> None:
    launcher, *job = _jobs[key]
    launcher._wrapping_function(process_idx, *job, return_queue)
