"""Describes this installation and machine, and what in them will cause trouble."""

import importlib
import os
import platform
from importlib import metadata

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.emulator.environment import Settings, offline_variables
from lightning_tpu.graft.apply import describe_off, statuses
from lightning_tpu.table import print_table

_PACKAGES = ("lightning-tpu", "lightning", "pytorch-lightning", "torch", "torch-xla", "torch-tpu", "libtpu")
_ALL_IN_BFLOAT16 = "turns every float32 tensor into bfloat16, logged values too. Use `precision='bf16-true'`"
_TROUBLESOME_VARIABLES = {
    "XLA_USE_BF16": _ALL_IN_BFLOAT16,
    "XLA_DOWNCAST_BF16": _ALL_IN_BFLOAT16,
    "XLA_USE_SPMD": "makes all cores one device, which Lightning's XLA strategies don't support",
    "XRT_TPU_CONFIG": "belongs to XRT, which torch_xla has dropped",
    "TPU_PROCESS_ADDRESSES": "is set per process by torch_xla. A single address, as on Kaggle, is ignored at launch",
    "CLOUD_TPU_TASK_ID": "is set per process by torch_xla. It is ignored at launch beside a single address",
    "TPU_VISIBLE_CHIPS": "gives every worker the same chips",
}


def doctor(check: bool) -> int:
    """Print the report. Returns 1 if something is wrong, or if ``check`` is set and the self-test fails."""
    versions = {name: _version(name) for name in _PACKAGES}
    print_table(("Package", "Version"), [("python", platform.python_version()), *versions.items()])

    problems = []
    torch_release, xla_release = (".".join(versions[name].split(".")[:2]) for name in ("torch", "torch-xla"))
    chips = 0
    has_xla, has_torchtpu = (versions[name] != "not installed" for name in ("torch-xla", "torch-tpu"))
    if has_xla and has_torchtpu:
        problems.append("torch-xla and torch-tpu can't share an environment. Uninstall one.")
    elif has_torchtpu:
        chips = importlib.import_module("torch_tpu._internal.utils.hardware").get_tpu_device_count()
        print(f"TPU chips: {chips}{_emulation()}")
    elif not has_xla:
        problems.append("Neither torch-xla nor torch-tpu is installed. They have wheels for Linux x86-64 only.")
    elif torch_release != xla_release:
        problems.append(f"torch and torch-xla don't match. Run `pip install 'torch=={xla_release}.*'`.")
    else:
        chips = importlib.import_module("torch_xla._internal.tpu").num_available_chips()
        print(f"torch and torch-xla match.\nTPU chips: {chips}{_emulation()}")
    if has_xla and chips and not _emulation():
        if versions["libtpu"] == "not installed" and "TPU_LIBRARY_PATH" not in os.environ:
            problems.append("The TPU runtime is not installed. Install lightning-tpu with the extra `[tpu]`.")
        if os.environ.get("PJRT_DEVICE", "TPU") != "TPU":
            problems.append(f"PJRT_DEVICE={os.environ['PJRT_DEVICE']} hides the TPU. Unset it.")
    for name, effect in _TROUBLESOME_VARIABLES.items():
        value = os.environ.get(name)
        if value and not (name.startswith("XLA_") and value == "0"):
            print(f"Warning: {name}={value} {effect}.")
    if not chips:
        os.environ.update(offline_variables())

    importlib.import_module("lightning")
    fixes = statuses.get("lightning", {})
    print()
    if os.environ.get("LIGHTNING_TPU") == "0":
        problems.append("LIGHTNING_TPU=0 has turned all fixes off. Unset it.")
    else:
        print_table(("Fixes", "Status"), [(name, status.state) for name, status in fixes.items()])
        if off := describe_off(fixes) if fixes else ["all: they could not be applied."]:
            listing = "".join(f"\n  {line}" for line in off)
            problems.append(
                f"Some fixes are off. Upgrade lightning-tpu, or install a Lightning that it supports.{listing}"
            )

    if check and not chips:
        emulate = f"lightning-tpu emulate {'v4-8' if has_torchtpu else 'v3-8'}"
        problems.append(f"There is no TPU to check. Try `{emulate} -- lightning-tpu doctor --check`.")
    elif check:
        from lightning_tpu.self_test import run_checks

        rows, details = run_checks()
        print_table((f"Check{_emulation()}", "Result", "Seconds"), rows)
        problems += details
    for problem in problems:
        print(f"Problem: {problem}")
    return int(bool(problems))


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _emulation() -> str:
    """So that a pasted report is never taken for a result from hardware."""
    return f" (emulated {Settings.from_environment().topology.name})" if os.environ.get(EMULATE_VARIABLE) else ""
