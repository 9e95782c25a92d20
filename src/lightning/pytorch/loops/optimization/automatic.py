from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Optional

from torch import Tensor
from torch.optim import Optimizer

from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.optimization import automatic as upstream
from lightning.pytorch.loops.optimization.automatic import ClosureResult
from lightning_tpu.graft import Amend, original


def _may_skip(strategy: Any) -> bool:
    """Whether the step of any of several ranks may return ``None``."""
    return _ranks_of(strategy) is not None and not strategy._shards_model


class Closure(upstream.Closure, metaclass=Amend):
    # Stands in for the backward of a step that has returned no loss
    _skip_fn: Optional[Callable[[], None]] = None
    _end_fn: Optional[Callable[[], None]] = None

    def __call__(self, *args: Any, **kwargs: Any) -> Optional[Tensor]:
        loss = original(Closure.__call__)(self, *args, **kwargs)
        if loss is None and self._skip_fn is not None and self._backward_fn is not None:
            self._skip_fn()
        if self._end_fn is not None:
            self._end_fn()
        return loss


class _AutomaticOptimization(upstream._AutomaticOptimization, metaclass=Amend):
    def _make_closure(self, kwargs: OrderedDict, optimizer: Optimizer, batch_idx: int) -> Closure:
        closure = original(_AutomaticOptimization._make_closure)(self, kwargs, optimizer, batch_idx)
        if _may_skip(self.trainer.strategy):
            closure._skip_fn = self.trainer.strategy._skip_backward
        if _ranks_of(self.trainer.strategy) is not None:
            closure._end_fn = self.trainer._logger_connector._share_after_backward
        return closure

    def _training_step(self, kwargs: OrderedDict) -> ClosureResult:
        if _may_skip(strategy := self.trainer.strategy):
            output = upstream.call._call_strategy_hook(self.trainer, "training_step", *kwargs.values())
            strategy.post_training_step()
            return self.output_result_cls.from_training_step_output(output, self.trainer.accumulate_grad_batches)  # type: ignore[return-value]

        return original(_AutomaticOptimization._training_step)(self, kwargs)
