"""What each rank has of its own within an epoch: generators, gradients, running metrics and tallies."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lightning.pytorch as pl
from lightning.fabric.utilities.metric_states import _fed_states, _merged_state, _metrics_in, _set_state
from lightning.fabric.utilities.random_streams import _drawing_from
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.pytorch.loops.resuming.plain import _Changes, _from_plain, _to_plain
from lightning.pytorch.loops.step_code import _StepCode
from lightning.pytorch.loops.tallies import _STEP
from lightning.pytorch.utilities.libraries import _is_framework_class


def _send(trainer: "pl.Trainer", tensor: Tensor) -> Tensor:
    return trainer.strategy._graph_control.send([tensor], trainer.lightning_module.device)[0]


def _owners(trainer: "pl.Trainer") -> dict[str, Any]:
    callbacks = (callback for callback in trainer.callbacks if not _is_framework_class(type(callback)))
    return {"module": trainer.lightning_module, **{callback.state_key: callback for callback in callbacks}}


def _random_states() -> Any:
    with _drawing_from(None):
        return _to_plain(_collect_rng_states())


def _set_random_states(plain: Any, of_device: bool = True) -> None:
    """The checkpoint may come from the other runtime."""
    with _drawing_from(None):
        kinds = _collect_rng_states(include_cuda=of_device)
        _set_rng_states({kind: state for kind, state in _from_plain(plain).items() if kind in kinds})


def _local(gradient: Any) -> Tensor:
    return gradient.to_local() if hasattr(gradient, "to_local") else gradient


def _gradients(module: "pl.LightningModule") -> dict[str, Any]:
    gradients = {name: weight.grad for name, weight in module.named_parameters()}
    return {name: _to_plain(_local(gradient)) for name, gradient in gradients.items() if gradient is not None}


def _set_gradients(trainer: "pl.Trainer", ranks: Sequence[dict[str, Any]]) -> None:
    """To the mean of the given ranks' gradients."""
    for name, weight in trainer.lightning_module.named_parameters():
        parts = [_from_plain(its[name], lambda tensor: tensor) for its in ranks if name in its]
        if not parts or parts[0].shape != _local(weight).shape:
            continue
        gradient = _send(trainer, parts[0] if len(ranks) == 1 else torch.stack(parts).sum(0) / len(ranks))
        if _local(weight) is weight:
            weight.grad = gradient
        else:
            weight.grad = torch.zeros_like(weight)
            _local(weight.grad).copy_(gradient)


def _metrics(trainer: "pl.Trainer") -> dict[str, Any]:
    return _metrics_in(_owners(trainer))


def _metric_states(trainer: "pl.Trainer") -> dict[str, dict[str, Any]]:
    return _fed_states(_metrics(trainer))


def _set_metric_states(trainer: "pl.Trainer", ranks: Sequence[dict[str, Any]]) -> None:
    """Each metric gets the states of all the given ranks."""
    send = functools.partial(_send, trainer)
    for path, metric in _metrics(trainer).items():
        if states := [_from_plain(its[path], send) for its in ranks if path in its]:
            _set_state(metric, _merged_state(metric, states))


class _Tallies:
    """The attributes that the steps share with the hooks at an epoch's start and end, as far as the run changes them.

    Lightning doesn't call ``on_train_epoch_start`` for an epoch that it resumes, and ``on_train_epoch_end`` would see
    only the steps since then.

    """

    def __init__(self, trainer: "pl.Trainer") -> None:
        self._trainer, owners = trainer, _owners(trainer)
        names = _StepCode(owners.values(), [("on_train_epoch_start", "on_train_epoch_end")]).mentions()
        names &= _StepCode(owners.values(), _STEP).mentions()
        self._changes = {key: _Changes(owner, names - {"training"}) for key, owner in owners.items()}

    def read(self) -> dict[str, Any]:
        return {key: changes.read() for key, changes in self._changes.items()}

    def write(self, saved: dict[str, Any]) -> None:
        for key in saved.keys() & self._changes.keys():
            self._changes[key].write(saved[key], functools.partial(_send, self._trainer))


class _Switches:
    """What ``on_train_epoch_start`` often sets: frozen weights, modes and the accumulation. Only changes count."""

    def __init__(self, trainer: "pl.Trainer") -> None:
        self._trainer = trainer
        self._before = self._all()

    def _holders(self) -> dict[str, tuple[Any, str]]:
        module = self._trainer.lightning_module
        return {
            "accumulate_grad_batches": (self._trainer, "accumulate_grad_batches"),
            **{f"{name}.training": (each, "training") for name, each in module.named_modules()},
            **{f"{name}.requires_grad": (each, "requires_grad") for name, each in module.named_parameters()},
        }

    def _all(self) -> dict[str, Any]:
        return {key: getattr(*holder) for key, holder in self._holders().items()}

    def read(self) -> dict[str, Any]:
        return {key: value for key, value in self._all().items() if value != self._before.get(key)}

    def write(self, saved: dict[str, Any]) -> None:
        for key, holder in self._holders().items():
            if key in saved:
                setattr(*holder, saved[key])
