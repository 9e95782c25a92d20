"""Leads the methods of the evaluation loop through its run on several ranks, where it has one."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.evaluation.run import _CantSpread, _Evaluation


def _on_all_ranks(run: Callable) -> Callable:
    @functools.wraps(run)
    def wrapper(loop: "pl.loops._EvaluationLoop") -> Any:
        if (ranks := _ranks_of(loop.trainer.strategy)) is None:
            return run(loop)
        with ExitStack() as stack:
            shared = _Evaluation(loop, ranks, stack)
            stack.enter_context(_overriding(loop, _shared=shared))
            try:
                return run(loop)
            except _CantSpread as obstacle:
                shared.undo(*obstacle.args)
            with _overriding(loop, setup_data=lambda: None, on_run_start=shared.start):
                return run(loop)

    return wrapper


def _noted_by_fit(run: Callable) -> Callable:
    @functools.wraps(run)
    def wrapper(loop: "pl.loops._EvaluationLoop") -> Any:
        fit_loop = loop.trainer.fit_loop
        is_noted = fit_loop._record is not None and loop is fit_loop.epoch_loop.val_loop
        with fit_loop._record.validating() if is_noted else nullcontext():
            return run(loop)

    return wrapper


def _in_turn(step: Callable) -> Callable:
    @functools.wraps(step)
    def wrapper(loop: Any, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        if loop._shared is None:
            return step(loop, batch, batch_idx, dataloader_idx, dataloader_iter)
        return loop._shared.step(
            lambda index: step(loop, batch, index, dataloader_idx, dataloader_iter), batch_idx, dataloader_idx
        )

    return wrapper


def _after_loader(store_outputs: Callable) -> Callable:
    @functools.wraps(store_outputs)
    def wrapper(loop: Any) -> None:
        store_outputs(loop) if loop._shared is None else loop._shared.finish_loader(lambda: store_outputs(loop))

    return wrapper


def _with_all_rows(end: Callable) -> Callable:
    @functools.wraps(end)
    def wrapper(loop: Any) -> Any:
        with nullcontext() if loop._shared is None else loop._shared.ending():
            return end(loop)

    return wrapper


def _then_planned(setup_data: Callable) -> Callable:
    @functools.wraps(setup_data)
    def wrapper(loop: Any) -> None:
        setup_data(loop)
        if loop._shared is not None:
            loop._shared.plan()

    return wrapper
