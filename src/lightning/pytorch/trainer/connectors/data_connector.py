from collections.abc import Iterable
from typing import Union

import torch
from torch.utils.data import DataLoader

from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.fabric.utilities.sharing.undistributed import _is_undistributed, _undistributed
from lightning.pytorch.trainer.connectors import data_connector as upstream
from lightning.pytorch.trainer.states import RunningStage
from lightning_tpu.graft import Amend, original


class _DataConnector(upstream._DataConnector, metaclass=Amend):
    _warned_of_padding = False

    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if (ranks := _ranks_of(self.trainer.strategy)) is not None and self._counts_rows_once(mode):
            dataloader = _undistributed(dataloader, ranks)
        if mode == RunningStage.PREDICTING and self._deals_batches(dataloader):
            from lightning.pytorch.loops.prediction_sharding import _deal_batches

            # One device draws the loader's seed before the order
            torch.empty((), dtype=torch.int64, device="cpu").random_(generator=dataloader.generator)
            return _deal_batches(dataloader, self.trainer)  # type: ignore[arg-type]

        return original(_DataConnector._prepare_dataloader)(self, dataloader, shuffle, mode)

    def _counts_rows_once(self, mode: RunningStage) -> bool:
        if mode == RunningStage.PREDICTING:
            return getattr(self.trainer.predict_loop._gatherer, "is_active", False)
        return mode != RunningStage.TRAINING and self.trainer.strategy._pad_eval is not True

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

    def _requires_distributed_sampler(self, dataloader: DataLoader) -> bool:
        trainer = self.trainer
        if _ranks_of(trainer.strategy) is not None and (not trainer.predicting or trainer.predict_loop._runs_whole):
            return False
        if _is_undistributed(dataloader):
            return True

        return original(_DataConnector._requires_distributed_sampler)(self, dataloader)
