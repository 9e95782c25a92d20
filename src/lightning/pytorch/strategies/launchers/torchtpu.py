from lightning.fabric.strategies.launchers.torchtpu import _TorchTPULauncher as _FabricTorchTPULauncher
from lightning.pytorch.strategies.launchers.supervised.launcher import _SupervisedLauncher


class _TorchTPULauncher(_SupervisedLauncher, _FabricTorchTPULauncher):
    """Runs each stage in workers, from which the Trainer's state comes back."""
