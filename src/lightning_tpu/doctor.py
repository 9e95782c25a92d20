"""Describes this installation and machine, and what in them will cause trouble."""

import importlib
import os
import platform
from collections.abc import Iterator
from importlib import metadata

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.chips import RuntimeProblem, usable_chips
from lightning_tpu.emulator.environment import Settings, offline_variables
from lightning_tpu.graft.apply import describe_off, statuses
from lightning_tpu.graft.guard import describe_unsupported
from lightning_tpu.table import print_table

_PACKAGES = ("lightning-tpu", "lightning", "pytorch-lightning", "torch", "torch-xla", "torch-tpu", "libtpu")
_ABSENT = "not installed"
_ALL_IN_BFLOAT16 = "turns every float32 tensor into bfloat16, logged values too. Use `precision='bf16-true'`"
_TROUBLESOME_VARIABLES = {
    "XLA_USE_BF16": _ALL_IN_BFLOAT16,
    "XLA_DOWNCAST_BF16": _ALL_IN_BFLOAT16,
    "XLA_USE_SPMD": "makes all cores one device, which Lightning's XLA strategies don't support",
    "XRT_TPU_CONFIG": "belongs to XRT, which torch_xla has dropped",
    "TPU_PROCESS_ADDRESSES": "is set per process by torch_xla. A single address, as on Kaggle, is ignored at launch",
    "CLOUD_TPU_TASK_ID": "is set per process by torch_xla. It is ignored at launch beside a single address",
    **dict.fromkeys(("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"), "gives every worker the same chips"),
}


def doctor(check: bool) -> int:
    """Print the report. Returns 1 if something is wrong, or if ``check`` is set and the self-test fails."""
    problems: list[str] = []
    try:
        problems.extend(_examine(check))
    except Exception as error:
        problems.append(f"The report ends early: {type(error).__name__}: {error}. `pip check` may name the cause.")
    for problem in problems:
        print(f"Problem: {problem}")
    return int(bool(problems))


def _examine(check: bool) -> Iterator[str]:
    versions = {name: _version(name) for name in _PACKAGES}
    print_table(("Package", "Version"), [("python", platform.python_version()), *versions.items()])
    chips = 0
    try:
        _check_versions(versions)
        chips = usable_chips()
        print(f"TPU chips: {chips}{_emulation()}")
    except RuntimeProblem as problem:
        yield str(problem)
    if versions["torch-xla"] != _ABSENT and chips and not _emulation():
        if versions["libtpu"] == _ABSENT and "TPU_LIBRARY_PATH" not in os.environ:
            yield "The TPU runtime is not installed. Install lightning-tpu with the extra `[tpu]`."
        if os.environ.get("PJRT_DEVICE", "TPU") != "TPU":
            yield f"PJRT_DEVICE={os.environ['PJRT_DEVICE']} hides the TPU. Unset it."
    for name, effect in _TROUBLESOME_VARIABLES.items():
        value = os.environ.get(name)
        if value and not (name.startswith("XLA_") and value == "0"):
            print(f"Warning: {name}={value} {effect}.")
    if not chips:
        os.environ.update(offline_variables())

    if os.environ.get("LIGHTNING_TPU") == "0":
        yield "LIGHTNING_TPU=0 has turned all fixes off. Unset it."
    else:
        yield from _examine_fixes("lightning")
        yield from _examine_fixes("pytorch_lightning") if versions["pytorch-lightning"] != _ABSENT else ()

    if check and not chips:
        yield "There is no TPU to check. Try `lightning-tpu emulate v5e-8 -- lightning-tpu doctor --check`."
    elif check:
        from lightning_tpu.self_test import run_checks

        rows, details = run_checks()
        print_table((f"Check{_emulation()}", "Result", "Seconds"), rows)
        yield from details


def _check_versions(versions: dict[str, str]) -> None:
    has_xla, has_torchtpu = (versions[name] != _ABSENT for name in ("torch-xla", "torch-tpu"))
    torch_release, xla_release = (".".join(versions[name].split(".")[:2]) for name in ("torch", "torch-xla"))
    if has_xla and has_torchtpu:
        raise RuntimeProblem("torch-xla and torch-tpu can't share an environment. Uninstall one.")
    if not has_xla and not has_torchtpu:
        raise RuntimeProblem("Neither torch-xla nor torch-tpu is installed. They have wheels for Linux x86-64 only.")
    if has_xla and torch_release != xla_release:
        raise RuntimeProblem(f"torch and torch-xla don't match. Run `pip install 'torch=={xla_release}.*'`.")


def _examine_fixes(distribution: str) -> Iterator[str]:
    importlib.import_module(distribution)
    fixes = statuses.get(distribution, {})
    print()
    print_table((f"Fixes of {distribution}", "Status"), [(name, status.state) for name, status in fixes.items()])
    if off := describe_off(fixes) if fixes else ["all: they could not be applied."]:
        yield describe_unsupported(distribution, off)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return _ABSENT


def _emulation() -> str:
    """So that a pasted report is never taken for a result from hardware."""
    return f" (emulated {Settings.from_environment().topology.name})" if os.environ.get(EMULATE_VARIABLE) else ""
