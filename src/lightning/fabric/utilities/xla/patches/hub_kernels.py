"""Lets a pretrained model of transformers switch between training and evaluation on an XLA device.

On each switch, it asks the package ``kernels`` for faster layers. That has none for XLA, and raises for the device's
name where it would otherwise fall back to the model's own layers.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Optional


def _fall_back_from_hub_kernels() -> None:
    if "kernels" in sys.modules:
        _accept_xla(sys.modules["kernels"])
    else:  # it comes with the first model, which a hook may have yet to load, and is slow to import
        sys.meta_path.insert(0, _KernelsFinder())


class _KernelsFinder:
    def find_spec(self, name: str, path: Any = None, target: Optional[ModuleType] = None) -> Optional[ModuleSpec]:
        spec: Any = PathFinder.find_spec(name, path) if name == "kernels" else None
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_accept(module: ModuleType) -> None:
            run(module)
            _accept_xla(module)

        spec.loader.exec_module = run_and_accept
        return spec


def _accept_xla(kernels: ModuleType) -> None:
    names = getattr(getattr(kernels, "kernelize", None), "__globals__", {})
    if (validate := names.get("_validate_device_type")) is not None:
        names["_validate_device_type"] = lambda device_type: None if device_type == "xla" else validate(device_type)
