from typing import Optional

from lightning.fabric.strategies.launchers.torchtpu import _TorchTPULauncher as _FabricTorchTPULauncher
from lightning.pytorch.strategies.launchers.supervised.launcher import _SupervisedLauncher
from lightning.pytorch.strategies.launchers.supervised.launching import _supervised_gatherer


class _TorchTPULauncher(_SupervisedLauncher, _FabricTorchTPULauncher):
    def _gatherer_class(self) -> Optional[type]:
        return _supervised_gatherer()
