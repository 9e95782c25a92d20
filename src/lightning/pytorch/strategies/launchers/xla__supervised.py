from typing import Any, Callable, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.xla.backend import _XLABackend
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning_tpu.graft import Amend


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers are forked, so only what is sent back needs to be picklable.
        - The Trainer, its module, callbacks and loggers end up as rank 0 has left them.
        - An error on any rank ends all workers, and is raised in the main process.
    """

    # Whether the last `fit` ended without sending back a state worth saving
    _lost_state = False

    def _gatherer_class(self) -> Optional[type]:
        from lightning.pytorch.strategies.launchers.supervised.gatherer import _HostGatherer
        from lightning.pytorch.strategies.launchers.supervised.streams import _ReadingGatherer

        return _ReadingGatherer if _context.launch is None else _HostGatherer  # the ranks of `torchrun` have no launch

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        from lightning.pytorch.strategies.launchers.supervised.job import _TrainerJob

        self._ran_exception_hooks = False
        num_ranks = self._strategy.num_processes
        if num_ranks == 1:
            return function(*args, **kwargs)
        if trainer is None:
            return _Supervisor(_Job(function, args, kwargs, [], [self._strategy], []), _XLABackend(num_ranks)).run()

        job = _TrainerJob(trainer, function, args, kwargs)
        supervisor = _Supervisor(job, _XLABackend(num_ranks))
        self.procs = [supervisor.spawner]  # type: ignore[list-item]
        is_fitting = trainer.state.fn == upstream.TrainerFn.FITTING
        try:
            return supervisor.run()
        finally:
            self.procs = []
            self._ran_exception_hooks = job.ran_exception_hooks
            if is_fitting:  # a failure at step 0 may have come before the checkpoint to resume from was loaded
                self._lost_state = not job.restored or not (trainer.global_step or trainer.state.finished)
