from lightning.fabric.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether `setup_optimizers` asks no more of an optimizer than `setup` does
    _takes_optimizers_any_time = False
