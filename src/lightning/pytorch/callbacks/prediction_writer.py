from typing import Literal, Optional

from lightning.pytorch.callbacks import prediction_writer as upstream
from lightning_tpu.graft import Amend, original


class BasePredictionWriter(upstream.BasePredictionWriter, metaclass=Amend):
    """
    Args:
        gather: Whether the writer runs on global rank 0 alone and sees what one device would: every sample once, in
            order, with tensors on the CPU. The strategy's collectives then act on a world of one. With ``False``, each
            rank calls the writer with its own share. The default gathers on several TPU cores, and nowhere else.
    """

    _gathers_predictions: Optional[bool] = None

    def __init__(
        self, write_interval: Literal["batch", "epoch", "batch_and_epoch"] = "batch", gather: Optional[bool] = None
    ) -> None:
        original(BasePredictionWriter.__init__)(self, write_interval)
        if gather is not None and not isinstance(gather, bool):
            raise upstream.MisconfigurationException(f"`gather` should be True, False or None. Got {gather!r}.")
        self._gathers_predictions = gather
