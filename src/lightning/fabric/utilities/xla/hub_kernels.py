"""Lets a pretrained model of transformers switch between training and evaluation on an XLA device.

On each switch, it asks the package ``kernels`` for faster layers. That has none for XLA, and raises for the device's
name where it would otherwise fall back to the model's own layers.
"""

import functools
import importlib.util
import sys


def _fall_back_from_hub_kernels() -> None:
    # transformers imports `kernels` only with the first model, which a hook may have yet to load
    if "transformers" in sys.modules and importlib.util.find_spec("kernels") is not None:
        _accept_xla()


@functools.cache
def _accept_xla() -> None:
    names = getattr(getattr(importlib.import_module("kernels"), "kernelize", None), "__globals__", {})
    if (validate := names.get("_validate_device_type")) is not None:
        names["_validate_device_type"] = lambda device_type: None if device_type == "xla" else validate(device_type)
