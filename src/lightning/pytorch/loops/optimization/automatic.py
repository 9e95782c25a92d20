from collections.abc import Mapping

from torch import Tensor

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
