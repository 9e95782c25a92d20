"""The ``lightning-tpu`` command."""

import argparse
import importlib.util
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

    doctor = commands.add_parser("doctor", help="describe this installation, and what will cause trouble")
    doctor.add_argument("--check", action="store_true", help="also run a short self-test on the TPU")
    doctor.set_defaults(run=_doctor)

    export = commands.add_parser("upstream", help="commit the fixes to a clone of Lightning")
    export.add_argument("clone", type=Path)
    export.add_argument("--fix", action="append", default=[], help="only this fix and what it needs")
    export.add_argument("--branch", default="tpu-fixes")
    export.add_argument("--descriptions", type=Path, default=Path("build/upstream"), metavar="DIR")
    export.set_defaults(run=_export)

    compare = commands.add_parser("test-upstream", help="run a clone's TPU tests, without and with the fixes")
    compare.add_argument("clone", type=Path)
    compare.add_argument("--topology", default="v4-8")
    compare.set_defaults(run=_compare)
    return parser


def _emulate(options: argparse.Namespace) -> int:
    topology = Topology.parse(options.topology, options.permute_ranks)
    if not options.command:
        raise ValueError(f"No command to run. Try `lightning-tpu emulate {topology.name} -- python train.py`.")
    return emulator.run(topology, options.command, options.host_dirs)


def _doctor(options: argparse.Namespace) -> int:
    from lightning_tpu.doctor import doctor

    return doctor(options.check)


def _export(options: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("libcst", "ruff"))):
        raise ValueError("An export needs libcst and ruff. Install lightning-tpu with the extra `[upstream]`.")
    from lightning_tpu.upstream.export import export

    print(*export(options.clone, options.fix, options.branch, options.descriptions), sep="\n")
    return 0


def _compare(options: argparse.Namespace) -> int:
    from lightning_tpu.upstream.compare import compare

    return compare(options.clone, Topology.parse(options.topology))
