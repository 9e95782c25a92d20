"""What the fixes add to ``import lightning``."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks import workloads

_BYTECODE = Path(__file__).resolve().parents[1] / "build" / "bytecode"
_TIMED_IMPORT = """
import time, torch
start = time.process_time()
import lightning
print(time.process_time() - start)
"""


def import_lightning() -> None:
    """CPU time in a new interpreter that has imported torch. A first run writes the bytecode, as pip does."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-X", f"pycache_prefix={_BYTECODE}", "-c", _TIMED_IMPORT]
    seconds = [float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(2)]
    workloads.report(**{"CPU s": seconds[-1]})
