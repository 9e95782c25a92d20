from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether rank 0 tells the others before each step, through `torch.distributed`, if it has received SIGTERM
    _broadcasts_sigterm = True
