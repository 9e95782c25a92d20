"""One run of an evaluation loop on several ranks.

The batches are spread: rank r runs the batches r, r + size, ..., without a collective. At the end, every rank gets what
all have logged and collected. Where the steps do something that can't be merged, it is undone, and every rank runs
every batch. Either way the end hooks find what one device would have left.

"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Optional

import lightning.pytorch as pl
from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _common_key, _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.fabric.utilities.sharing.loader import _shared_loader, _SharedLoader, _Way
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar, TQDMProgressBar
from lightning.pytorch.loops.evaluation.collected import _Collected
from lightning.pytorch.loops.evaluation.pooling import _Pool
from lightning.pytorch.loops.evaluation.state import _State
from lightning.pytorch.loops.evaluation.step_rows import _StepRows
from lightning.pytorch.trainer.connectors.logger_connector.shared_values import _share_epoch_values
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature


class _CantSpread(BaseException):
    """Its argument says why. A script's own ``except Exception`` must not catch it."""


class _Evaluation:
    """With ``pad_eval=True`` the ranks run equally many steps, as with DDP, and only logged values are shared."""

    def __init__(self, loop: "pl.loops._EvaluationLoop", ranks: _Ranks, stack: ExitStack) -> None:
        self._loop, self._trainer, self._ranks, self._stack = loop, loop.trainer, ranks, stack
        self.way = _Way.EVEN if self._trainer.strategy._pad_eval is True else _Way.EXACT
        self._stage = "test" if self._trainer.testing else "validation"
        self._order = stack.enter_context(ExitStack())
        self._obstacle: Optional[str] = None
        self._counts: dict[int, int] = {}  # by loader, one more than the index of this rank's last batch

    def plan(self) -> None:
        """Call it once the loaders are set up, and before they are read."""
        loaders: Any = self._loop._combined_loader
        self._before = _collect_rng_states(include_cuda=False), self._loop.batch_progress.state_dict()
        self._loaders = [] if loaders is None else list(map(_shared_loader, loaders.flattened))
        for loader, limit in zip(self._loaders, self._loop.max_batches):
            if loader is not None:
                loader._way, loader._limit = self.way, limit
        if self.way is _Way.EXACT and self._loaders and not self._loop.skip and (obstacle := self._known_obstacle()):
            self._run_whole(obstacle)
        if self.way is _Way.EXACT and len(self._loaders) > 1 and None in map(sized_len, loaders.flattened):
            self._reset_after_hooks()

    def _reset_after_hooks(self) -> None:
        """The reset fetches a batch. A rank that has none in the first loader would open the next one too soon."""
        reset, start = self._loop.reset, self._loop.on_run_start

        def start_and_reset() -> None:
            self._order.close()
            start()
            reset()

        self._order.enter_context(_overriding(self._loop, reset=lambda: None, on_run_start=start_and_reset))

    def _known_obstacle(self) -> Optional[str]:
        module, combined = self._trainer.lightning_module, self._loop._combined_loader
        if self._trainer.strategy._shards_model or any(
            hasattr(weight, "_is_sharded") for weight in module.parameters()
        ):
            return "the module is sharded"
        if is_param_in_hook_signature(getattr(module, f"{self._stage}_step"), "dataloader_iter", explicit=True):
            return "its step takes `dataloader_iter`"
        if combined._mode == "max_size_cycle" and len(self._loaders) > 1:  # type: ignore[union-attr]
            return "its shorter loaders start again"
        if any(loader is not None and loader._is_repeated for loader in self._loaders):
            return "`use_distributed_sampler=False` gives each the same rows"
        return None

    def _run_whole(self, obstacle: str) -> None:
        self.way, loop = _Way.WHOLE, self._loop
        for loader in self._loaders:
            if loader is not None:
                loader._way = _Way.WHOLE
        limits = [
            math.inf if loader is not None and loader._gathers() else limit
            for loader, limit in zip(self._loaders, loop._max_batches)
        ]
        self._stack.enter_context(_overriding(loop, _max_batches=limits))
        if not loop._has_said_why and not self._trainer.sanity_checking:
            loop._has_said_why = True
            rank_zero_info(
                f"Each of the {self._ranks.size} ranks runs all {self._stage} batches, since {obstacle}. They share the"
                " work of steps that only log, update torchmetrics and append to lists."
            )

    def start(self) -> None:
        """Call it after the start hooks."""
        trainer = self._trainer
        self._key = (_common_key(self._ranks), trainer.global_step, trainer.current_epoch)
        self._rows = _StepRows(self._loop, self._ranks)
        if self.way is _Way.EVEN:
            return
        roots = [trainer.lightning_module, *(each for each in trainer.callbacks if not isinstance(each, ProgressBar))]
        given = [loader._given for loader in self._loaders if loader is not None]
        self._state = _State(roots, skipped=[*given, *(getattr(each, "dataset", None) for each in given)])
        self._pool = _Pool(self._state.metrics, trainer.strategy, self._ranks)
        if self.way is _Way.WHOLE:
            self._stack.enter_context(self._pool.pooled())
        else:
            self._collected = _Collected(trainer, self._state, self._ranks)

    def undo(self, obstacle: str) -> None:
        loop = self._loop
        for item in loop._results.values():
            if "_step" in item.meta.fx or "_batch_" in item.meta.fx:
                item.reset()
        self._state.restore()
        self._trainer._logger_connector.epoch_end_reached()
        self._trainer._logger_connector._current_fx = None
        _set_rng_states(self._before[0])
        loop.batch_progress.load_state_dict(self._before[1])
        loop._seen_batches_per_dataloader.clear()
        loop._seen_batches_per_dataloader.update(self._rows._first_steps)
        if (bar := self._trainer.progress_bar_callback) is not None:
            bar.reset_dataloader_idx_tracker()
        self._run_whole(obstacle)

    def step(self, run: Callable[[int], None], batch_idx: int, dataloader_idx: int) -> None:
        ranks, loader = self._ranks, self._loaders[dataloader_idx]
        is_whole = self.way is _Way.WHOLE
        is_dealt = self.way is _Way.EXACT and loader is not None and loader._is_dealt
        index = batch_idx * ranks.size + ranks.rank if is_dealt else batch_idx
        with _drawing_from(_Streams(*self._key, dataloader_idx, index), None if is_whole or is_dealt else ranks.rank):
            if is_whole:
                with ranks.holding_all(), self._refusing_if_uneven(loader, index):
                    return run(index)
            if self.way is _Way.EVEN:
                run(index)
            elif self._obstacle is None and not self._signal():
                self._obstacle = self._step_alone(run, (dataloader_idx, index, ranks.rank))
            else:
                return self._cut_short()
        self._counts[dataloader_idx] = index + 1
        return self._rows.note_step(dataloader_idx, index)

    def _signal(self) -> int:
        record, number = self._trainer.fit_loop._record, self._ranks.signal()
        return 0 if number and record is not None and record.must_finish_validation() else number

    def _step_alone(self, run: Callable[[int], None], position: tuple[int, int, int]) -> Optional[str]:
        """Returns why the batches can't be spread, if this step shows that."""
        module, hook = self._trainer.lightning_module, self._trainer.lightning_module._current_fx_name
        try:
            with self._ranks.refusing_collectives(lambda name: _CantSpread(f"its steps hold a collective, {name}")):
                run(position[1])
        except _CantSpread as obstacle:
            module._current_fx_name = hook
            return obstacle.args[0]
        except (AttributeError, LookupError, TypeError) as error:
            # As after `if batch_idx == 0: self.rows = []`. If that is not the cause, it is raised again.
            if self._counts or not self._ranks.rank:
                raise
            module._current_fx_name = hook
            return f"a step needs what an earlier one has left ({error!r})"
        self._pool.note_step(position)
        return self._collected.note_step(position)

    def _cut_short(self) -> None:
        """The other ranks may still open each loader, which takes all, so this one goes through them too."""
        for loader in self._loaders:
            if loader is not None:
                loader._is_cut = True

    def _refusing_if_uneven(self, loader: Optional[_SharedLoader], index: int) -> Any:
        """``pad_eval=False`` asks that no rank run a step beyond its share, and a collective would need that."""
        size, strategy = self._ranks.size, self._trainer.strategy
        if strategy._pad_eval is None or loader is None or not loader._is_dealt or loader._limit == math.inf:
            return nullcontext()
        if index < loader._limit // size * size:
            return nullcontext()
        return self._ranks.refusing_collectives(
            lambda name: RuntimeError(
                f"A collective, {name}, would hang here. With `{type(strategy).__name__}(pad_eval=False)`, only some"
                f" ranks have batch {index // size}. Leave `pad_eval` out, or use `pad_eval=True`."
            )
        )

    def finish_loader(self, store_outputs: Callable[[], None]) -> None:
        """Spread steps leave this to the end, since the ranks get here at different times, or not at all."""
        if self.way is not _Way.EXACT:
            with self._ranks.holding_all() if self.way is _Way.WHOLE else nullcontext():
                self._trainer._logger_connector.epoch_end_reached()
                _share_epoch_values(self._loop._results, self._trainer)
                store_outputs()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Around the end hooks."""
        holds_all = self.way is _Way.WHOLE
        if self.way is _Way.EXACT:
            holds_all = self._merge()
        elif self.way is _Way.EVEN:
            self._rows.write(self._agree_on_counts())
        has_copies = self.way is _Way.EXACT and self._collected.host_copies.copies
        with (
            self._ranks.holding_all() if holds_all else nullcontext(),
            self._collected.host_copies if has_copies else nullcontext(),
        ):
            yield

    def _agree_on_counts(self) -> dict[int, int]:
        own = self._counts, self._signal() if self.way is _Way.EXACT else 0, self._logged_metrics()
        counts, signals, logged = zip(*self._ranks.gather(own, "end of the steps"))
        if any(signals):
            self._ranks.stop(max(signals))
            raise SIGTERMException
        loaders = set().union(*logged)
        if repeated := next(
            (name for name, _ in sorted(loaders) if sum(name == other for other, _ in loaders) > 1), None
        ):
            self._obstacle = f"it logs the metric `{repeated}` for several loaders"
        return {loader: max(its.get(loader, 0) for its in counts) for loader in set().union(*counts)}

    def _logged_metrics(self) -> set[tuple[str, int]]:
        items = (item for item in self._loop._results.values() if not item.is_tensor and not item.has_reset)
        return {(str(item.meta.metric_attribute), item.meta.dataloader_idx or 0) for item in items}

    def _merge(self) -> bool:
        """Returns whether the steps have collected anything."""
        loop, connector = self._loop, self._trainer._logger_connector
        connector.epoch_end_reached()
        counts = self._agree_on_counts()
        obstacle, has_collected = self._collected.merge(self._obstacle)
        if obstacle is not None:
            raise _CantSpread(obstacle)

        has_collected |= self._stack.enter_context(self._pool.pooled())
        self._rows.write(counts)
        _share_epoch_values(loop._results, self._trainer)
        for index in sorted({0, *counts}):
            loop._results.dataloader_idx = index if loop._is_sequential and loop.num_dataloaders > 1 else None
            loop._logged_outputs.append(connector.update_eval_epoch_metrics())
        loop._has_run = bool(counts) and not self._trainer.sanity_checking
        loop.batch_progress.is_last_batch = True
        self._fill_progress_bar(counts)
        return has_collected

    def _fill_progress_bar(self, counts: dict[int, int]) -> None:
        """Rank 0's bar counts all ranks' batches, and would stop at the last one that rank 0 has run."""
        trainer, bar = self._trainer, self._trainer.progress_bar_callback
        for cls in (TQDMProgressBar, RichProgressBar):  # without the hook of a subclass, which may expect a batch
            if isinstance(bar, cls) and not self._ranks.rank and self._counts:
                last = max(self._counts)
                update = getattr(cls, f"on_{self._stage}_batch_end")
                update(bar, trainer, trainer.lightning_module, None, None, counts[last] - 1, last)
