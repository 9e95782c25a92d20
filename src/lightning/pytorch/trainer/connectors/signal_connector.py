from types import FrameType

from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.trainer.connectors import signal_connector as upstream
from lightning_tpu.graft import Amend, original


class _SignalConnector(upstream._SignalConnector, metaclass=Amend):
    def _sigterm_notifier_fn(self, signum: upstream._SIGNUM, _: FrameType) -> None:
        if _ranks_of(self.trainer.strategy) is not None and self.trainer.fit_loop._record is not None:
            self.received_sigterm = True  # the ranks ask each other between steps. A collective here could hang.
            return

        original(_SignalConnector._sigterm_notifier_fn)(self, signum, _)
