"""Applies the edits to Lightning's own classes, in memory."""

import functools
import gc
import importlib
import inspect
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning_tpu.catalog import Member, all_fixes
from lightning_tpu.graft.copies import replace_copies
from lightning_tpu.graft.loader import STANDALONE, UNIFIED, Spelling, lightning_modules
from lightning_tpu.graft.plan import Status, plan
from lightning_tpu.graft.stock_files import stock_files

# distribution: (its spelling, the packages it uses, the packages it holds)
_DISTRIBUTIONS = {
    "lightning": (UNIFIED, ("fabric", "pytorch"), ("fabric", "pytorch")),
    "lightning_fabric": (STANDALONE, ("fabric",), ("fabric",)),
    "pytorch_lightning": (STANDALONE, ("fabric", "pytorch"), ("pytorch",)),
}
_XLA_STRATEGIES = ("XLAStrategy", "SingleDeviceXLAStrategy", "XLAFSDPStrategy")

# distribution -> fix -> status, for each distribution that has been imported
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
        skipped = describe_skipped(statuses[distribution])
    except Exception as error:
        skipped = [f"all: {error!r}. On a TPU, logs, weights and predictions may be lost."]
    finally:
        if collects:
            gc.enable()
    if skipped:
        _warn_when_a_tpu_is_used(spelling, held, skipped)


def describe_skipped(result: dict[str, Status]) -> list[str]:
    """A line for each fix that is off: why, and what may be lost without it."""
    return [
        f"{fix.name}: {result[fix.name].reason}." + (f" You may lose {fix.loses}." if fix.loses else "")
        for fix in all_fixes()
        if result[fix.name].state == "skipped"
    ]


def _apply(spelling: Spelling, used: tuple[str, ...], held: tuple[str, ...]) -> dict[str, Status]:
    if spelling not in sys.meta_path:
        sys.meta_path.append(spelling)  # last, so that a module which upstream has wins
    folders = {package: Path(sys.modules[getattr(spelling, package)].__path__[0]) for package in used}
    result = plan(folders, stock_files=stock_files(folders))
    if any(status.state != "on" for status in result.values()):
        replace_copies(spelling, {package: folders[package] for package in held})

    edits, problems = {}, {}
    sources = (member.source for status in result.values() for member in status.edits if member.package in held)
    for source in dict.fromkeys(sources):
        try:
            edits[source] = spelling.load_edit(source)
        except Exception as error:
            problems[source] = f"{source} does not load: {error!r}"
    if problems:
        result = plan(folders, problems)

    def module_of(member: Member) -> ModuleType:
        return importlib.import_module(spelling.module_name(member.path))

    for status in result.values():
        for member in status.edits:
            if member.package in held and not member.is_docstring:
                _graft(member, edits[member.source], module_of(member))
        for member in status.removals:
            owner, _, name = member.name.rpartition(".")
            if owner and member.package in held:  # a module's function stays for those who import it
                delattr(getattr(module_of(member), owner), name)
    for fix in all_fixes():
        for member in (Member(*item) for item in fix.strategies.items()):
            if member.package in held and result[fix.name].state == "on":
                _offer(module_of(member), member.name)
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
    theirs = _functions(vars(target).get(name))
    if theirs and not owner:
        _rebind_imports(name, theirs[0], ours)
    for position, function in enumerate(_functions(ours)):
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
        if vars(module).get(name) is theirs:
            setattr(module, name, ours)


def _functions(attribute: Any) -> list[Any]:
    if isinstance(attribute, property):
        return [function for function in (attribute.fget, attribute.fset) if function is not None]
    if isinstance(attribute, staticmethod | classmethod):
        return [attribute.__func__]
    return [attribute] if hasattr(attribute, "__code__") or hasattr(attribute, "__wrapped__") else []


def _warn_when_a_tpu_is_used(spelling: Spelling, packages: tuple[str, ...], skipped: list[str]) -> None:
    @functools.cache
    def warn_once() -> None:
        listing = "".join(f"\n  {line}" for line in skipped)
        warnings.warn(
            f"These fixes of lightning-tpu are off:{listing}\nUpgrade lightning-tpu, or install a Lightning release"
            " that it supports. `lightning-tpu doctor` lists every fix.",
            stacklevel=4,
        )

    def warning_first(init: Any) -> Any:
        @functools.wraps(init)
        def wrapper(*args: Any, **kwargs: Any) -> None:
            warn_once()
            init(*args, **kwargs)

        return wrapper

    torch = sys.modules.get("torch")
    if torch and torch._C._get_privateuse1_backend_name() == "tpu":  # TorchTPU, whose strategies may be off
        warn_once()
    for package in packages:
        strategies = sys.modules.get(f"{getattr(spelling, package)}.strategies")
        for name in _XLA_STRATEGIES:
            if (strategy := getattr(strategies, name, None)) is not None:
                strategy.__init__ = warning_first(strategy.__init__)
