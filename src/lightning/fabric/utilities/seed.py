from typing import Optional

from lightning.fabric.utilities import seed as upstream
from lightning.fabric.utilities.xla.device import _seed_xla_devices
from lightning_tpu.graft import original


def seed_everything(seed: Optional[int] = None, workers: bool = False, verbose: bool = True) -> int:
    seed = original(upstream.seed_everything)(seed, workers, verbose)
    _seed_xla_devices(seed)
    return seed
