"""Fixes for PyTorch Lightning on multi-core TPUs.

Every Python start imports this package through ``lightning_tpu.pth``, so it only registers what to do once Lightning or
torch_xla is imported. ``LIGHTNING_TPU=0`` turns the fixes off.
"""

import os

from lightning_tpu.import_hook import after_import

EMULATE_VARIABLE = "LIGHTNING_TPU_EMULATE"
CHECK_VARIABLE = "LIGHTNING_TPU_CHECK"


def _apply_fixes(package: str) -> None:
    if os.environ.get("LIGHTNING_TPU") != "0":
        from lightning_tpu.graft.apply import apply_fixes

        apply_fixes(package)


def _emulate(_package: str) -> None:
    from lightning_tpu.emulator.host import emulate_from_environment

    emulate_from_environment()


if os.environ.get(EMULATE_VARIABLE):
    after_import("torch_xla", _emulate)
for _package in ("lightning", "lightning_fabric", "pytorch_lightning"):
    after_import(_package, _apply_fixes)
if os.environ.get(CHECK_VARIABLE):
    from lightning_tpu.check.script import prepare_imports

    prepare_imports()
