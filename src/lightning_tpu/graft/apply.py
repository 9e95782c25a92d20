"""Applies the edits to Lightning's own classes, in memory."""

import functools
import gc
import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning_tpu.backend import installed_backend
from lightning_tpu.graft import removed
from lightning_tpu.graft.groups import GROUPS, package_of
from lightning_tpu.graft.guard import describe_unsupported, guard
from lightning_tpu.graft.loader import STANDALONE, UNIFIED, Spelling, lightning_modules
from lightning_tpu.graft.members import Member, members_of
from lightning_tpu.graft.plan import Status, edits_for, plan

# distribution: (its spelling, the packages it uses, the packages it holds)
_DISTRIBUTIONS = {
    "lightning": (UNIFIED, ("fabric", "pytorch"), ("fabric", "pytorch")),
    "lightning_fabric": (STANDALONE, ("fabric",), ("fabric",)),
    "pytorch_lightning": (STANDALONE, ("fabric", "pytorch"), ("pytorch",)),
}
_CLASSES = {"fabric": "Fabric", "pytorch": "Trainer"}

# distribution -> group -> status, for each distribution that has been imported
statuses: dict[str, dict[str, Status]] = {}


def apply_fixes(distribution: str) -> None:
    """Never raises: importing Lightning must not fail because of us."""
    spelling, used, held = _DISTRIBUTIONS[distribution]
    if any(getattr(spelling, package) not in sys.modules for package in used):
        return  # some other package of that name
    # Nearly all that is made here lives on, and a full collection of torch's heap takes longer than all the rest
    collects = gc.isenabled()
    gc.disable()
    try:
        statuses[distribution] = _apply(spelling, used, held)
        off = describe_off(statuses[distribution])
    except Exception as error:
        off = [f"all: {error!r}. On a TPU, logs, weights and predictions may be lost."]
    finally:
        if collects:
            gc.enable()
    classes = [getattr(sys.modules[getattr(spelling, package)], _CLASSES[package], None) for package in held]
    guard([cls for cls in classes if cls], describe_unsupported(distribution, off) if off else None)


def describe_off(result: dict[str, Status]) -> list[str]:
    """A line for each group that the installed runtime needs and that is off: why, and what may be lost without it."""
    needed = (group for group in GROUPS if group.backend in (None, installed_backend()))
    off = [group for group in needed if result[group.name].state == "off"]
    return [f"{group.name}: {result[group.name].reason}. You may lose {group.loses}." for group in off]


def _apply(spelling: Spelling, used: tuple[str, ...], held: tuple[str, ...]) -> dict[str, Status]:
    if spelling not in sys.meta_path:
        sys.meta_path.append(spelling)  # last, so that a module which upstream has wins
    folders = {package: Path(sys.modules[getattr(spelling, package)].__path__[0]) for package in used}
    result, wanted = plan(folders), edits_for({package: folders[package] for package in held})
    load = functools.cache(spelling.load_edit)
    edits: dict[str, ModuleType] = {}
    strategies: dict[str, str] = {}
    for group in (group for group in GROUPS if result[group.name].state == "on"):
        try:
            edits |= {path: load(path) for path in group.files if path in wanted}
            strategies |= {path: name for path, name in group.strategies.items() if package_of(path) in held}
        except Exception as error:
            result[group.name] = Status("off", f"its edits don't load: {error!r}")
    for path, edit in edits.items():
        for member in members_of(path):
            if not member.is_docstring:
                _graft(member, edit, importlib.import_module(spelling.module_name(path)))
    for path, name in strategies.items():
        _offer(importlib.import_module(spelling.module_name(path)), name)
    return result


def _offer(module: ModuleType, name: str) -> None:
    """Does for a new strategy what its package does for those that it imports."""
    package, strategy = vars(sys.modules[module.__name__.rpartition(".")[0]]), getattr(module, name)
    package[name] = strategy
    strategy.register_strategies(package["StrategyRegistry" if "StrategyRegistry" in package else "STRATEGY_REGISTRY"])


def _graft(member: Member, edit: ModuleType, upstream: ModuleType) -> None:
    owner, _, name = member.name.rpartition(".")
    target = getattr(upstream, owner) if owner else upstream
    ours = (edit.__amendments__[owner] if owner else vars(edit))[name]
    if ours is removed:
        if owner:  # a module's function stays for the libraries that import it
            delattr(target, name)
        return
    theirs = _functions(vars(target).get(name))
    if theirs and not owner:
        _rebind_imports(name, theirs[0], ours)
    for position, function in enumerate(_functions(ours)):
        if inspect.unwrap(function).__globals__ is not vars(edit):  # it is Lightning's, or shared between edits
            continue
        function.__module__ = upstream.__name__  # where pickle will look for it
        if position < len(theirs):
            _bind_original(inspect.unwrap(function), inspect.unwrap(theirs[position]))
            function.__doc__ = function.__doc__ or theirs[position].__doc__
    setattr(target, name, ours)


def _bind_original(function: Any, beneath: Any) -> None:
    """Renames the global in the function's code. The stack would not tell the caller once TorchDynamo rewrites it."""
    code, name = function.__code__, f"original_{id(function)}"
    function.__code__ = code.replace(co_names=tuple(name if used == "original" else used for used in code.co_names))
    function.__globals__[name] = lambda _function: beneath


def _rebind_imports(name: str, theirs: Any, ours: Any) -> None:
    """Lightning's modules, and our edits, have imported the function by name already."""
    for module in lightning_modules():
        for alias in (name, f"pl{name}"):  # as in `import _load as pl_load`
            if vars(module).get(alias) is theirs:
                setattr(module, alias, ours)


def _functions(attribute: Any) -> list[Any]:
    if isinstance(attribute, property):
        return [function for function in (attribute.fget, attribute.fset) if function is not None]
    if isinstance(attribute, staticmethod | classmethod):
        return [attribute.__func__]
    return [attribute] if hasattr(attribute, "__code__") or hasattr(attribute, "__wrapped__") else []
