from lightning.fabric.strategies.launchers.xla_spmd import _SPMDLauncher as _FabricSPMDLauncher
from lightning.pytorch.strategies.launchers.supervised.launcher import _SupervisedLauncher


class _SPMDLauncher(_SupervisedLauncher, _FabricSPMDLauncher):
    """Runs each stage in one worker, from which the Trainer's state comes back."""
