from typing_extensions import override

from lightning.fabric.utilities.xla.first_use import _note_first_use
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        _note_first_use()
        original(SingleDeviceXLAStrategy.setup_environment)(self)
