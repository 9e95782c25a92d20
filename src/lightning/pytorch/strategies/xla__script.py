from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def teardown(self) -> None:
        original(XLAStrategy.teardown)(self)
        self._launched = self._launched or _is_script_rank()  # which stays a rank between the stages
