"""Tells a script's own classes from those of libraries."""

import functools
import os
import sys

_FRAMEWORKS = ("torch", "torch_xla", "torch_tpu", "torchmetrics", "builtins")
_LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _is_framework_class(cls: type) -> bool:
    return _package_of(cls) in (*_FRAMEWORKS, *_LIGHTNING)


@functools.cache
def _is_installed(package: str) -> bool:
    """Whether it is Python's or a library's, and not the script's."""
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = package != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return is_library or package in sys.stdlib_module_names
