"""Starts the emulator in a Python that had none of its variables at its own start."""

import importlib

from lightning_tpu.backend import XLA, installed_backend


def emulate_here() -> None:
    """Set the variables first. With TorchTPU, the first call must come before PyTorch is imported."""
    if installed_backend() == XLA:
        importlib.import_module("lightning_tpu.emulator.host").emulate_from_environment()
    else:
        importlib.import_module("lightning_tpu.emulator.torchtpu.host").emulate_on_import()
