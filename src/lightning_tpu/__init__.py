"""Fixes for PyTorch Lightning on multi-core TPUs.

Every Python start imports this package through ``lightning_tpu.pth``, so it only registers what to do once Lightning or
a TPU's runtime is imported. ``LIGHTNING_TPU=0`` turns the fixes off.
"""

import os

from lightning_tpu.import_hook import after_import, around_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

EMULATE_VARIABLE = "LIGHTNING_TPU_EMULATE"
CHECK_VARIABLE = "LIGHTNING_TPU_CHECK"


def _apply_fixes(package: str) -> None:
    if os.environ.get("LIGHTNING_TPU") != "0":
        from lightning_tpu.graft.apply import apply_fixes

        apply_fixes(package)


def _import_torch_xla(execute: "Callable[[], None]") -> None:
    from lightning_tpu.libpython import import_with_libpython

    import_with_libpython(execute)


def _emulate(_package: str) -> None:
    from lightning_tpu.emulator.host import emulate_from_environment

    emulate_from_environment()


def _emulate_torchtpu(_module: str) -> None:
    from lightning_tpu.emulator.torchtpu.host import emulate_on_import

    emulate_on_import()


around_import("torch_xla", _import_torch_xla)
if os.environ.get(EMULATE_VARIABLE):
    after_import("torch_xla", _emulate)
    after_import("torch_tpu._versioned_so_loader", _emulate_torchtpu)  # the first of its modules
for _package in ("lightning", "lightning_fabric", "pytorch_lightning"):
    after_import(_package, _apply_fixes)
if os.environ.get(CHECK_VARIABLE):
    from lightning_tpu.check.script import prepare_imports

    prepare_imports()
