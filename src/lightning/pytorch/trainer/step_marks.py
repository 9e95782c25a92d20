"""Tells from the Trainer's hooks where steps begin and end."""

from lightning.fabric.utilities.step_watch import _StepWatch

_STAGES = {"train": "Training", "validation": "Validation", "test": "Testing", "predict": "Prediction"}
_BATCH_STARTS = {f"on_{name}_batch_start": stage for name, stage in _STAGES.items()}
_EPOCH_ENDS = {f"on_{name}_epoch_end": stage for name, stage in _STAGES.items()}


def _mark_steps(watch: _StepWatch, hook_name: str, args: tuple) -> None:
    """Call it before the callbacks get the hook, so that what they do on each batch is part of the step."""
    if hook_name in _BATCH_STARTS:
        watch.begin_step(_BATCH_STARTS[hook_name], args[2:], args[0])  # the index of the loader, if there are several
    elif hook_name in _EPOCH_ENDS:
        watch.end_epoch(_EPOCH_ENDS[hook_name])
    elif hook_name == "on_validation_start":
        watch.end_step()
    elif hook_name in ("setup", "teardown", "on_exception"):
        watch.reset()
