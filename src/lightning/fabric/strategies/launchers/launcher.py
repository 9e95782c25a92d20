from lightning.fabric.strategies.launchers import launcher as upstream
from lightning_tpu.graft import Amend


class _Launcher(upstream._Launcher, metaclass=Amend):
    def _start_script_ranks(self) -> bool:
        """For a launcher that otherwise needs a function: whether the caller is now a rank that runs the script."""
        return False
