"""One stage of a Trainer as a job, and how the Trainer's state returns to the main process."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.loggers import CSVLogger
from lightning.fabric.strategies.launchers.supervised.board import _RankProgress, _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loops.loop import _Loop
from lightning.pytorch.loops.progress import _BaseProgress
from lightning.pytorch.loops.step_code import _StepCode
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.states import TrainerFn, TrainerState
from lightning.pytorch.utilities.exceptions import SIGTERMException

_METRICS = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics")
_DRAWING = ("progress", "progress_bar", "progress_bar_id")
_PLAIN = (type(None), int, float, str, Enum, _BaseProgress, TrainerState)


class _TrainerJob(_Job):
    def __init__(self, trainer: "pl.Trainer", function: Callable, args: tuple, kwargs: dict[str, Any]) -> None:
        self._trainer = trainer
        candidates = (*args, *kwargs.values(), trainer.datamodule)
        datamodules = [candidate for candidate in candidates if isinstance(candidate, pl.LightningDataModule)]
        stateful = [trainer.lightning_module, *datamodules, *trainer.callbacks]
        constants = [*_components(trainer), trainer.strategy, trainer.profiler]
        super().__init__(function, args, kwargs, stateful, constants, trainer.loggers)
        self.ran_exception_hooks = False

    @override
    def may_train(self) -> bool:
        return self._trainer.state.fn == TrainerFn.FITTING

    @staticmethod
    @override
    def ignores(holder: Any, attribute: str) -> bool:
        # What a progress bar draws with belongs to the worker's terminal
        return isinstance(holder, ProgressBar) and (attribute.startswith("_") or attribute.endswith(_DRAWING))

    @override
    def set_up_in(self, root: Any) -> set[str]:
        return _StepCode([root], [("setup",)]).mentions()

    @override
    def open_loggers(self) -> None:
        for logger in self.loggers:
            if isinstance(logger, CSVLogger):
                _ = logger.experiment

    @override
    def run(self) -> None:
        try:
            super().run()
        finally:
            self._trainer.lightning_module._metric_attributes = None  # it holds the worker's `id`s
        if _spans_hosts():  # the main process of every host should see what rank 0 has seen
            trainer, connector = self._trainer, self._trainer._logger_connector
            monitors = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
            is_gathered = trainer.state.fn == TrainerFn.PREDICTING
            metrics = {name: getattr(connector, name) for name in _METRICS}
            own = (None if is_gathered else self.result, metrics, [monitor.state_dict() for monitor in monitors])
            result, metrics, states = _current.launch.backend.broadcast(own)
            self.result = self.result if is_gathered else result
            vars(connector).update(metrics)
            for monitor, state in zip(monitors, states):
                monitor.load_state_dict(state)

    @override
    def can_stop(self, ranks: Sequence[_RankProgress]) -> bool:
        has_begun = any(progress.batches or progress.position for progress in ranks)
        return has_begun and self._trainer.state.fn != TrainerFn.PREDICTING

    @override
    def on_sigterm(self, error: BaseException) -> None:
        call._interrupt(self._trainer, error)

    @override
    def termination_error(self) -> BaseException:
        self.ran_exception_hooks = True
        return SIGTERMException()

    @override
    def extra_state(self) -> dict[str, Any]:
        trainer = self._trainer
        progress = [
            (component, {name: value for name, value in vars(component).items() if _is_plain(value)})
            for component in _components(trainer)
        ]
        return {
            "progress": progress,
            "metrics": {name: getattr(trainer._logger_connector, name) for name in _METRICS},
            "final state": trainer.fit_loop._final_state,
            "callbacks": trainer.callbacks,
            "datamodule": trainer.datamodule,
            "optimizers": (trainer.optimizers, trainer.lr_scheduler_configs),
        }

    @override
    def restore_extra_state(self, state: dict[str, Any]) -> None:
        super().restore_extra_state(state)
        trainer = self._trainer
        for component, attributes in state.get("progress", ()):
            vars(component).update(attributes)
        vars(trainer._logger_connector).update(state.get("metrics", {}))
        trainer.fit_loop._final_state = state.get("final state")
        trainer.callbacks = state.get("callbacks", trainer.callbacks)
        trainer.datamodule = state.get("datamodule", trainer.datamodule)
        trainer.strategy.optimizers, trainer.strategy.lr_scheduler_configs = state.get("optimizers", ([], []))
        trainer.lightning_module.trainer = trainer


def _components(trainer: "pl.Trainer") -> list[Any]:
    """The parts of a Trainer that count its progress."""

    def loops(owner: Any) -> Iterator[_Loop]:
        for value in vars(owner).values():
            if isinstance(value, _Loop):
                yield value
                yield from loops(value)

    return [trainer, trainer._checkpoint_connector, trainer._data_connector, *loops(trainer)]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, (int, float)) for item in value)
    return isinstance(value, _PLAIN) or hasattr(value, "__fspath__")
