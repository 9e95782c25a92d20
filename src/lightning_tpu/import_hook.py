"""Calls a function when a package is imported. Imports nothing that Python has not loaded at start-up."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Wrapper = Callable[[Callable[[], None]], None]


def after_import(package: str, callback: "Callable[[str], None]") -> None:
    """Call ``callback(package)`` right after the package's import, or now if it is loaded already."""

    def import_and_call(execute: "Callable[[], None]") -> None:
        execute()
        callback(package)

    if getattr(sys.modules.get(package), "__file__", None):
        callback(package)
    else:
        around_import(package, import_and_call)


def around_import(package: str, wrapper: "Wrapper") -> None:
    """Let ``wrapper(execute)`` run the package's code."""
    sys.meta_path.insert(0, _Finder(package, wrapper))


class _Finder:
    def __init__(self, package: str, wrapper: "Wrapper") -> None:
        self._package = package
        self._wrapper = wrapper

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self._package:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.origin:  # a folder that merely has the package's name has none
                    spec.loader = _Loader(spec, self._wrapper)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, spec: "ModuleSpec", wrapper: "Wrapper") -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._wrapper = wrapper

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._wrapper(lambda: self._loader.exec_module(module))
