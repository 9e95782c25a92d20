"""Loads the edits for one spelling of Lightning: ``lightning``, or ``lightning_fabric`` and ``pytorch_lightning``."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from lightning_tpu.graft.groups import EDITS, edited_files

_EDITS_PREFIX = "lightning_tpu.edits_of."


def lightning_modules() -> list[ModuleType]:
    """The loaded modules of Lightning, in any spelling, and those of our edits."""
    prefixes = ("lightning.", "lightning_fabric.", "pytorch_lightning.", _EDITS_PREFIX)
    return [module for name, module in list(sys.modules.items()) if f"{name}.".startswith(prefixes) and module]


@dataclass(frozen=True)
class Spelling:
    """The import names of the two packages. It is also the import finder for the modules that the edits add."""

    fabric: str
    pytorch: str

    def module_name(self, path: str) -> str:
        package, *rest = path.removesuffix(".py").split("/")
        return ".".join([getattr(self, package), *rest])

    def load_edit(self, path: str) -> ModuleType:
        """Run the edit of an existing upstream file, as a private module."""
        spec = self._spec(_EDITS_PREFIX + self.module_name(path), EDITS / path)
        module = sys.modules[spec.name] = module_from_spec(spec)
        assert spec.loader is not None
        spec.loader.exec_module(module)
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for package, prefix in vars(self).items():
            if name.startswith(prefix + "."):
                stem = EDITS / package / name.removeprefix(prefix + ".").replace(".", "/")
                files = [file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.exists()]
                is_new = files and files[0].relative_to(EDITS).as_posix() not in edited_files()
                return self._spec(name, files[0]) if is_new else None
        return None

    def _spec(self, name: str, file: Path) -> ModuleSpec:
        spec = spec_from_file_location(name, file, loader=_RespellingLoader(name, str(file), self))
        assert spec is not None
        if spec.submodule_search_locations:
            spec.submodule_search_locations = []  # or Python would load the package's modules without respelling them
        return spec


class _RespellingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, spelling: Spelling) -> None:
        super().__init__(name, path)
        self._spelling = spelling

    def get_code(self, fullname: str) -> CodeType | None:
        if self._spelling == UNIFIED:
            return super().get_code(fullname)
        # Compiled afresh, because the bytecode cache holds the other spelling
        source = Path(self.path).read_text(encoding="utf-8")
        source = source.replace(UNIFIED.fabric, self._spelling.fabric).replace(UNIFIED.pytorch, self._spelling.pytorch)
        return compile(source, self.path, "exec", dont_inherit=True)


UNIFIED = Spelling("lightning.fabric", "lightning.pytorch")
STANDALONE = Spelling("lightning_fabric", "pytorch_lightning")
