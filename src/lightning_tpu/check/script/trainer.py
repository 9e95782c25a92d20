"""Ends each of the Trainer's loops after its first steps. Limits and lengths stay, since schedulers depend on them."""

import importlib
from collections.abc import Callable
from typing import Any

from lightning_tpu.check.script.predictions import fill_in_predictions
from lightning_tpu.check.script.timeline import timeline
from lightning_tpu.check.script.wrapping import around


def install(package: str) -> None:
    @around(f"{package}.trainer.call:_call_and_handle_interrupt")
    def run(original: Callable, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with timeline.trainer_run(trainer.state.fn.value):
            return original(trainer, *args, **kwargs)

    _shorten_training(package)
    _shorten(f"{package}.loops.evaluation_loop:_EvaluationLoop", "_evaluation_step", "_max_batches")
    _shorten(f"{package}.loops.prediction_loop:_PredictionLoop", "_predict_step", "max_batches")

    @around(f"{package}.loops.prediction_loop:_PredictionLoop.on_run_end")
    def end_predictions(original: Callable, loop: Any) -> Any:
        fill_in_predictions(loop)
        return original(loop)


def _shorten_training(package: str) -> None:
    loop_class = f"{package}.loops.training_epoch_loop:_TrainingEpochLoop"
    checkpoint_class = importlib.import_module(f"{package}.callbacks").ModelCheckpoint

    @around(f"{loop_class}.on_run_start")
    def start_epoch(original: Callable, *args: Any) -> None:
        original(*args)
        timeline.start_steps("fit")

    @around(f"{loop_class}.advance")
    def advance(original: Callable, loop: Any, *args: Any) -> None:
        trainer, is_last = loop.trainer, timeline.steps + 1 >= timeline.records.steps
        if is_last:
            _make_due([callback for callback in trainer.callbacks if isinstance(callback, checkpoint_class)])
        original(loop, *args)
        if loop._should_accumulate():
            return
        timeline.end_step()
        if is_last:
            _stop_training(trainer)


def _make_due(checkpoints: list[Any]) -> None:
    """A later stage may ask for the best or the last one."""
    for checkpoint in checkpoints:
        has_step_trigger = checkpoint._every_n_train_steps or checkpoint._train_time_interval
        checkpoint._every_n_train_steps = int(bool(has_step_trigger))
        checkpoint._every_n_epochs = min(1, checkpoint._every_n_epochs)


def _stop_training(trainer: Any) -> None:
    """As early stopping does, which validates first."""
    trainer.should_stop = True
    trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
    trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1
    if timeline.is_hollow:  # these zeros would take real memory, in a checkpoint and on their way back
        for optimizer in trainer.optimizers:
            optimizer.state.clear()
            optimizer.zero_grad(set_to_none=True)


def _shorten(loop_class: str, step_method: str, limits_attribute: str) -> None:
    @around(f"{loop_class}.reset")
    def reset(original: Callable, loop: Any) -> None:
        limits = getattr(loop, limits_attribute)
        setattr(loop, limits_attribute, [min(limit, timeline.records.steps) for limit in limits])
        try:
            original(loop)
        finally:
            setattr(loop, limits_attribute, limits)

    @around(f"{loop_class}.on_run_start")
    def start(original: Callable, loop: Any) -> None:
        original(loop)
        function = loop.trainer.state.fn.value
        timeline.start_steps("validation in fit" if function == "fit" else function)

    @around(f"{loop_class}.{step_method}")
    def step(original: Callable, *args: Any) -> None:
        original(*args)
        timeline.end_step()

    @around(f"{loop_class}.run")
    def run(original: Callable, loop: Any) -> Any:
        results = original(loop)
        timeline.start_steps(loop.trainer.state.fn.value)
        return results
