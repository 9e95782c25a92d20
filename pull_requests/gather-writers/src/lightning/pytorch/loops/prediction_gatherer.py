from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loops import prediction_gatherer as upstream
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning_tpu.graft import Amend


class _PredictionGatherer(upstream._PredictionGatherer, metaclass=Amend):
    @staticmethod
    def _serves(writer: BasePredictionWriter, default: bool) -> bool:
        if writer._gathers_predictions and upstream._wants_batches(writer):
            raise MisconfigurationException("`gather=True` needs `write_interval='epoch'`, and no hook for batches.")
        return writer._gathers_predictions or (
            writer._gathers_predictions is None and default and not upstream._wants_batches(writer)
        )
