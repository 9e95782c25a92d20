"""Gives each runtime a cache in shared memory of its own, so that all load their programs from the disk.

TorchTPU copies what it has loaded to shared memory by storing it anew, and the plugin then leaves the machine code out.
"""

import os
import shutil
from pathlib import Path

_VARIABLE = "TORCH_TPU_TIER2_COMPILATION_CACHE"


def keep_to_process() -> None:
    if os.environ.get(_VARIABLE, "disabled") != "disabled":
        for folder in Path("/dev/shm/torch_tpu_cache").glob("emulated-*"):
            process = folder.name.removeprefix("emulated-")
            if process == str(os.getpid()) or not Path("/proc", process).exists():
                shutil.rmtree(folder, ignore_errors=True)
        os.putenv(_VARIABLE, f"emulated-{os.getpid()}")
