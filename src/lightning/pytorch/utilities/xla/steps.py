"""What the XLA strategy must know of a module's steps and hooks. The module is ``None`` before a stage."""

from typing import Any

from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature


def _has_data_hook(module: Any, name: str) -> bool:
    datamodule = getattr(getattr(module, "_trainer", None), "datamodule", None)
    return is_overridden(name, module) or is_overridden(name, datamodule)


def _loader_options(module: Any) -> dict[str, bool]:
    """What the device loader moves: no tensor that a hook should see on the CPU, and no object that the loop moves."""
    in_loop = _loop_transfers_batches(module)
    hooks = ("on_before_batch_transfer", "transfer_batch_to_device")
    has_hooks = in_loop and any(_has_data_hook(module, name) for name in hooks)
    return {"moves_tensors": not has_hooks, "moves_objects": not in_loop}


def _loop_transfers_batches(module: Any) -> bool:
    """For a step that takes ``dataloader_iter``, the loop calls no hook, and no ``to``."""
    if (trainer := getattr(module, "_trainer", None)) is None:
        return False
    step = module.training_step if trainer.training else module.validation_step
    step = module.test_step if trainer.testing else module.predict_step if trainer.predicting else step
    return not is_param_in_hook_signature(step, "dataloader_iter", explicit=True)


def _is_in_training_batch(module: Any) -> bool:
    if (trainer := getattr(module, "_trainer", None)) is None or not trainer.training:
        return False
    batches = trainer.fit_loop.epoch_loop.batch_progress.current
    return batches.ready > batches.completed
