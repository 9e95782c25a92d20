"""Seeded interruptions on the emulator, each followed by the same command: part of ``make chaos``."""

import argparse
import importlib
import os
import sys

from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.interconnect import STRICT_VARIABLE
from lightning_tpu.emulator.topology import Topology


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial; each further one takes the next")
    options = parser.parse_args()
    os.environ.update({"OMP_NUM_THREADS": "1", STRICT_VARIABLE: "1"})
    if installed_backend() == XLA:
        importlib.import_module("lightning_tpu.emulator.host").load_symbols()
    else:  # TorchTPU looks for chips when PyTorch is imported
        os.environ.update(Settings(Topology.parse("2x1")).variables())
        emulate_here()
    from tests_end_to_end.resuming.trials import Case, differences, draw

    failures = 0
    for seed in range(options.seed, options.seed + options.trials):
        case = draw(seed)
        found = differences(case)
        failures += bool(found)
        chosen = {name: value for name, value in case._asdict().items() if value != Case._field_defaults[name]}
        print(f"{seed:3} {chosen}: {'DIFFERS in ' + '; '.join(found) if found else 'same'}", flush=True)
    print(f"{options.trials} emulated trials: {failures} differences")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
