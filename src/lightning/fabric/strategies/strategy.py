from typing import Optional

from lightning.fabric.strategies import strategy as upstream
from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # The `i` of `devices=[i]`
    _chosen_core: Optional[int] = None
    _graph_control = _GraphControl()
    _step_watch = _StepWatch()
    _ranks: Optional[_Ranks] = None
    # Whether an iterable gives each rank its own part already, or `None` to find that out
    _sharded_streams: Optional[bool] = None
    # Whether the last loop over a loader has given the ranks different numbers of rows
    _has_uneven_shares = False
    # Whether `setup_optimizers` asks no more of an optimizer than `setup` does
    _takes_optimizers_any_time = False
