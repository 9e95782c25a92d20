from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether the progress bar draws a step's count together with its metrics, and not before them too
    _draws_bar_once = False
