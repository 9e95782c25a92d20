from torch.utils.data import DataLoader

from lightning.pytorch.trainer.connectors import data_connector as upstream
from lightning.pytorch.trainer.states import RunningStage
from lightning_tpu.graft import Amend, original


class _DataConnector(upstream._DataConnector, metaclass=Amend):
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
