from collections.abc import Iterable
from typing import Optional, Union

from torch.utils.data import DataLoader, Sampler

from lightning.fabric.strategies.launchers.supervised.board import _own_progress
from lightning.fabric.utilities.xla.two_ranks.loader_patches import _shared_loader_patches
from lightning.pytorch.trainer.connectors import data_connector as upstream
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.rank_zero import rank_zero_warn
from lightning.pytorch.utilities.types import EVAL_DATALOADERS, TRAIN_DATALOADERS
from lightning_tpu.graft import Amend, original


class _DataConnector(upstream._DataConnector, metaclass=Amend):
    _warned_of_padding = False

    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        gatherer = self.trainer.predict_loop._gatherer if mode == RunningStage.PREDICTING else None
        if (
            gatherer is not None
            and isinstance(dataloader, DataLoader)
            and self._requires_distributed_sampler(dataloader)
        ):
            share = gatherer.shard(dataloader)
            if share is not None:
                return share

        return original(_DataConnector._prepare_dataloader)(self, dataloader, shuffle, mode)

    def _resolve_sampler(
        self, dataloader: DataLoader, shuffle: bool, mode: Optional[RunningStage] = None
    ) -> Union[Sampler, Iterable]:
        pad_eval = getattr(self.trainer.strategy, "_pad_eval", None)
        is_evaluating = mode in (RunningStage.VALIDATING, RunningStage.TESTING)
        if isinstance(pad_eval, bool) and is_evaluating and self._requires_distributed_sampler(dataloader):
            return self._xla_evaluation_sampler(dataloader, shuffle, mode, pad_eval)

        return original(_DataConnector._resolve_sampler)(self, dataloader, shuffle, mode)

    def _xla_evaluation_sampler(
        self, dataloader: DataLoader, shuffle: bool, mode: Optional[RunningStage], pad: bool
    ) -> Union[Sampler, Iterable]:
        from lightning.pytorch.loops.exact_evaluation import _UnpaddedSampler

        trainer = self.trainer
        options = trainer.distributed_sampler_kwargs or {}
        sampler = upstream._get_distributed_sampler(dataloader, shuffle, trainer.overfit_batches, mode, **options)
        if not pad:
            return _UnpaddedSampler(sampler)
        rows = len(sampler.dataset)  # type: ignore[arg-type]
        if (
            sampler.total_size != rows
            and trainer.state.fn != upstream.TrainerFn.FITTING
            and not self._warned_of_padding
        ):
            self._warned_of_padding = True
            rank_zero_warn(
                f"The {rows} rows of this dataset count as {sampler.total_size}, because some are repeated to give the"
                f" {sampler.num_replicas} ranks equal shares. To count each once, pass"
                " `Trainer(strategy=XLAStrategy(pad_eval=False))`.",
                category=upstream.PossibleUserWarning,
            )
        return sampler


def _request_dataloader(data_source: upstream._DataLoaderSource) -> Union[TRAIN_DATALOADERS, EVAL_DATALOADERS]:
    if _own_progress() is not None:  # an XLA worker, whose process may hold another rank
        with _shared_loader_patches():
            return data_source.dataloader()

    return original(upstream._request_dataloader)(data_source)
