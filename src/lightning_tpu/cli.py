"""The ``lightning-tpu`` command."""

import argparse
import importlib.util
import sys
from pathlib import Path

from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator import command as emulator
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.targets import Target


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
    emulate.add_argument("topology", help="a TPU such as v5e-8, v6e-1 or v4-16, or PxT or HxPxT")
    emulate.add_argument("--permute-ranks", action="store_true", help="number global ranks unlike local ones")
    emulate.add_argument("--host-dirs", type=Path, metavar="DIR", help="run host N in DIR/host-N, as on its own disk")
    emulate.set_defaults(run=_emulate)

    check = commands.add_parser(
        "check",
        help="compile a script's first steps for a TPU, without one",
        usage="%(prog)s TOPOLOGY [options] -- python SCRIPT ...",
    )
    check.add_argument("topology", help="a TPU from v2 to v6e, such as v3-8, v4-32, v5e-8, v5p-16 or v6e-256")
    check.add_argument("--steps", type=_count, default=8, metavar="N", help="of each stage (default: %(default)s)")
    check.add_argument("--json", type=Path, metavar="FILE", help="also write the report there")
    check.add_argument("--allow-writes", action="store_true", help="let the script change files, as in a real run")
    check.add_argument("--allow-network", action="store_true", help="let the script reach servers, as for downloads")
    check.set_defaults(run=_check)

    doctor = commands.add_parser("doctor", help="describe this installation, and what will cause trouble")
    doctor.add_argument("--check", action="store_true", help="also run a short self-test on the TPU")
    doctor.set_defaults(run=_doctor)

    export = commands.add_parser("upstream", help="commit pull requests, or the whole fork, to a clone of Lightning")
    export.add_argument("clone", type=Path)
    export.add_argument(
        "--fix", action="append", default=[], help="only this pull request, after those that it builds on"
    )
    export.add_argument(
        "--issue", type=_issue, action="append", default=[], metavar="N", help="only what closes Lightning's issue N"
    )
    export.add_argument("--branch", default="tpu-fixes")
    export.add_argument("--descriptions", type=Path, default=Path("build/upstream"), metavar="DIR")
    export.set_defaults(run=_export)

    verify = commands.add_parser("verify", help="export each pull request alone, and check and test it")
    verify.add_argument("clone", type=Path)
    verify.add_argument("--fix", action="append", default=[], help="only this pull request")
    verify.add_argument("--issue", type=_issue, action="append", default=[], metavar="N", help="only this series")
    verify.add_argument("--topology", help="emulate this for every TPU test, in place of the test's own")
    verify.add_argument("--no-tests", action="store_true", help="check only sizes, lint, unused code and patches")
    verify.set_defaults(run=_verify)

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


def _check(options: argparse.Namespace) -> int:
    from lightning_tpu.check.command import check

    if installed_backend() != XLA:
        raise ValueError("`check` compiles the graphs of torch_xla. Run it in an environment with that backend.")
    target = Target.parse(options.topology)
    if not options.command:
        raise ValueError(f"No command to run. Try `lightning-tpu check {target.name} -- python train.py`.")
    return check(target, options.command, options.steps, options.json, options.allow_writes, options.allow_network)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _doctor(options: argparse.Namespace) -> int:
    from lightning_tpu.doctor import doctor

    return doctor(options.check)


def _issue(text: str) -> int:
    if not text.removeprefix("#").isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not the number of an issue, such as 19035")
    return int(text.removeprefix("#"))


def _require(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise ValueError(f"This needs {' and '.join(missing)}. Install lightning-tpu with the extra `[{extra}]`.")


def _export(options: argparse.Namespace) -> int:
    _require("upstream", "libcst", "ruff")
    from lightning_tpu.upstream.export import export

    print(*export(options.clone, options.fix, options.branch, options.descriptions, options.issue), sep="\n")
    return 0


def _verify(options: argparse.Namespace) -> int:
    _require("verify", "libcst", "ruff", "pytest")
    from lightning_tpu.upstream.verify import verify

    topology = Topology.parse(options.topology) if options.topology else None
    return verify(options.clone, options.fix, options.issue, topology, with_tests=not options.no_tests)


def _compare(options: argparse.Namespace) -> int:
    from lightning_tpu.upstream.compare import compare

    return compare(options.clone, Topology.parse(options.topology))
