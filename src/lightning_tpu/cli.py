"""The ``lightning-tpu`` command."""

import argparse
import sys
from pathlib import Path

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator import command as emulator
from lightning_tpu.emulator.topology import Topology


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    options = parser.parse_args(words[:split])
    options.command = words[split + 1 :]
    try:
        return options.run(options)
    except (EmulatorError, ValueError) as error:
        print(f"lightning-tpu: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lightning-tpu", description="Fixes for PyTorch Lightning on TPUs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    emulate = commands.add_parser(
        "emulate", help="run a command on an emulated TPU", usage="%(prog)s TOPOLOGY [options] -- COMMAND ..."
    )
    emulate.add_argument("topology", help="v2-8, v3-8, v4-8, v5e-8, v6e-8, v4-16, PxT or HxPxT")
    emulate.add_argument("--permute-ranks", action="store_true", help="number global ranks unlike local ones")
    emulate.add_argument("--host-dirs", type=Path, metavar="DIR", help="run host N in DIR/host-N, as on its own disk")
    emulate.set_defaults(run=_emulate)
    return parser


def _emulate(options: argparse.Namespace) -> int:
    topology = Topology.parse(options.topology, options.permute_ranks)
    if not options.command:
        raise ValueError(f"No command to run. Try `lightning-tpu emulate {topology.name} -- python train.py`.")
    return emulator.run(topology, options.command, options.host_dirs)
