"""Tells which of the two runtimes this environment has, without importing it."""

import importlib.util

XLA, TORCHTPU = "xla", "torchtpu"


def installed_backend() -> str:
    """An environment with neither counts as one for torch_xla."""
    return XLA if importlib.util.find_spec("torch_tpu") is None else TORCHTPU
