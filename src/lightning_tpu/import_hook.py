"""Calls a function once a package has been imported. Imports nothing that Python has not loaded at start-up."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def after_import(package: str, callback: "Callable[[str], None]") -> None:
    """Call ``callback(package)`` right after the package's import, or now if it is loaded already."""
    if getattr(sys.modules.get(package), "__file__", None):
        callback(package)
    else:
        sys.meta_path.insert(0, _Finder(package, callback))


class _Finder:
    def __init__(self, package: str, callback: "Callable[[str], None]") -> None:
        self._package = package
        self._callback = callback

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self._package:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.origin:  # a folder that merely has the package's name has none
                    spec.loader = _Loader(spec, self._callback)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, spec: "ModuleSpec", callback: "Callable[[str], None]") -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module.__name__)
