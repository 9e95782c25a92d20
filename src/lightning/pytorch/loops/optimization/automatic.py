from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Optional

from torch import Tensor
from torch.optim import Optimizer

from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.optimization import automatic as upstream
from lightning.pytorch.utilities.types import STEP_OUTPUT
from lightning_tpu.graft import Amend, original


class ClosureResult(upstream.ClosureResult, metaclass=Amend):
    @classmethod
    def from_training_step_output(cls, training_step_output: STEP_OUTPUT, normalize: int = 1) -> "ClosureResult":
        # TorchTPU would run a program for the division by 1, and another for its gradient
        rest = dict(training_step_output) if isinstance(training_step_output, Mapping) else {}
        loss = rest.pop("loss", training_step_output)
        if normalize == 1 and isinstance(loss, Tensor) and loss.device.type == "tpu":
            return cls(loss, extra=rest)

        return original(ClosureResult.from_training_step_output)(cls, training_step_output, normalize)  # type: ignore


def _may_skip(strategy: Any) -> bool:
    """Whether the step of any of several ranks may return ``None``."""
    return _ranks_of(strategy) is not None and not strategy._shards_model


class Closure(upstream.Closure, metaclass=Amend):
    # Stands in for the backward of a step that has returned no loss
    _skip_fn: Optional[Callable[[], None]] = None

    def __call__(self, *args: Any, **kwargs: Any) -> Optional[Tensor]:
        loss = original(Closure.__call__)(self, *args, **kwargs)
        if loss is None and self._skip_fn is not None and self._backward_fn is not None:
            self._skip_fn()
        return loss


class _AutomaticOptimization(upstream._AutomaticOptimization, metaclass=Amend):
    def _make_closure(self, kwargs: OrderedDict, optimizer: Optimizer, batch_idx: int) -> Closure:
        closure = original(_AutomaticOptimization._make_closure)(self, kwargs, optimizer, batch_idx)
        if _may_skip(self.trainer.strategy):
            closure._skip_fn = self.trainer.strategy._skip_backward
        return closure

    def _training_step(self, kwargs: OrderedDict) -> ClosureResult:
        if _may_skip(strategy := self.trainer.strategy):
            output = upstream.call._call_strategy_hook(self.trainer, "training_step", *kwargs.values())
            strategy.post_training_step()
            return self.output_result_cls.from_training_step_output(output, self.trainer.accumulate_grad_batches)  # type: ignore[return-value]

        return original(_AutomaticOptimization._training_step)(self, kwargs)
