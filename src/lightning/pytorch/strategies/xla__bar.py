from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _draws_bar_once = True
