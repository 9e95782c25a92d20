from collections.abc import Iterable
from typing import Optional, Union

from torch.utils.data import DataLoader, Sampler

from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.trainer.connectors import data_connector as upstream
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.rank_zero import rank_zero_warn
from lightning_tpu.graft import Amend, original


class _DataConnector(upstream._DataConnector, metaclass=Amend):
    _warned_of_padding = False

    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode == RunningStage.PREDICTING and self._deals_batches(dataloader):
            from lightning.pytorch.loops.prediction_sharding import _deal_batches

            return _deal_batches(dataloader, self.trainer)  # type: ignore[arg-type]

        return original(_DataConnector._prepare_dataloader)(self, dataloader, shuffle, mode)

    def _deals_batches(self, dataloader: object) -> bool:
        gatherer = self.trainer.predict_loop._gatherer
        if (
            gatherer is None
            or not isinstance(dataloader, DataLoader)
            or not self._requires_distributed_sampler(dataloader)
        ):
            return False
        # The distributed sampler fails with fewer rows than ranks
        return gatherer.is_active or (sized_len(dataloader.sampler) or 0) < self.trainer.world_size

    def _prediction_limit(self, batches: Iterable) -> Union[int, float]:
        """How many of the batches all ranks together predict."""
        total = float("inf") if (length := sized_len(batches)) is None else length
        return upstream._parse_num_batches(RunningStage.PREDICTING, total, self.trainer.limit_predict_batches)

    def _resolve_sampler(
        self, dataloader: DataLoader, shuffle: bool, mode: Optional[RunningStage] = None
    ) -> Union[Sampler, Iterable]:
        pad_eval = self.trainer.strategy._pad_eval
        is_evaluating = mode in (RunningStage.VALIDATING, RunningStage.TESTING)
        if isinstance(pad_eval, bool) and is_evaluating and self._requires_distributed_sampler(dataloader):
            return self._evaluation_sampler(dataloader, shuffle, mode, pad_eval)

        return original(_DataConnector._resolve_sampler)(self, dataloader, shuffle, mode)

    def _evaluation_sampler(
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
                f" `Trainer(strategy={type(trainer.strategy).__name__}(pad_eval=False))`.",
                category=upstream.PossibleUserWarning,
            )
        return sampler
