from lightning.pytorch.loops.prediction_gatherer import _closes_gatherer
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.trainer import trainer as upstream
from lightning_tpu.graft import Amend, original


class Trainer(upstream.Trainer, metaclass=Amend):
    _predict_impl = _closes_gatherer(upstream.Trainer._predict_impl)

    @property
    def received_sigterm(self) -> bool:
        launcher = self.strategy.launcher
        if isinstance(launcher, _Launcher) and (decision := launcher._ranks_stop_here(self)) is not None:
            return decision
        return original(Trainer.received_sigterm.fget)(self)
