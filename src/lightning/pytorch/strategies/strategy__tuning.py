from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether the learning rate finder goes by the loss of all ranks, and not by that of rank 0
    _tunes_on_mean_loss = False
