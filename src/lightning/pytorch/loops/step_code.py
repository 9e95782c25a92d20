"""Reads from the code of a script's steps how they use attributes.

Comparing values can't tell ``self.last = x`` from ``self.total += x``, and watching each access would slow every step.
Attributes go by their name alone, so a doubt counts as a use.

"""

import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from lightning.pytorch.utilities.libraries import _is_framework_class

# Functions whose result depends on all that a container holds
_READERS = frozenset((
    *("len", "sum", "min", "max", "mean", "median", "average", "std", "sorted", "set", "list", "tuple"),
    *("cat", "concat", "concatenate", "stack", "hstack", "vstack", "tensor", "array", "asarray", "dump", "save"),
))


class _Uses(NamedTuple):
    """Of one function, by attribute."""

    names: frozenset[str]  # of all that it mentions
    reads: frozenset[str]  # of a value that may be from before the call
    writes: frozenset[str]
    sure_writes: frozenset[str]  # that no branch skips
    wholes: frozenset[str]  # as in `len(self.name)` and `torch.cat(self.name)`
    looks: frozenset[str]  # as in `if self.name`, `x in self.name` and `self.name[-1]`


class _StepCode:
    """The functions that ``hooks`` can reach in the classes of ``objects``. The hooks are in the order of a step."""

    def __init__(self, objects: Iterable[Any], hooks: Sequence[Sequence[str]]) -> None:
        methods = defaultdict(list)
        classes = {cls for obj in objects for cls in type(obj).__mro__ if not _is_framework_class(cls)}
        for name, member in (item for cls in classes for item in vars(cls).items()):
            if inspect.isfunction(function := _unwrapped(member)):
                methods[name].append(function)
        self._stages = [list(_reach(names, methods)) for names in hooks]

    def mentions(self) -> set[str]:
        return self._all("names")

    def carries(self) -> set[str]:
        """The attributes that a step may write, and whose value from an earlier step it may read."""
        carried: set[str] = set()
        renewed: set[str] = set()
        for stage in self._stages:
            carried.update(*(uses.reads - renewed for uses in stage))
            renewed.update(*(uses.sure_writes for uses in stage))
        return carried & self.writes()

    def writes(self) -> set[str]:
        return self._all("writes")

    def always_writes(self) -> set[str]:
        return self._all("sure_writes")

    def measures(self, name: str, is_list: bool) -> bool:
        """Whether a step may act on what earlier ones have put in the attribute."""
        return name in self._all("wholes") or (is_list and name in self._all("looks"))

    def _all(self, field: str) -> set[str]:
        return {name for stage in self._stages for uses in stage for name in getattr(uses, field)}


def _unwrapped(member: Any) -> Any:
    if isinstance(member, (property, functools.cached_property)):
        member = member.fget if isinstance(member, property) else member.func
    is_function = isinstance(member, (staticmethod, classmethod)) or inspect.isfunction(member)
    return inspect.unwrap(member) if is_function else None


def _reach(names: Sequence[str], methods: dict[str, list[Any]]) -> Iterator[_Uses]:
    waiting, seen = [function for name in names for function in methods.get(name, ())], set()
    while waiting:
        if (function := waiting.pop()) in seen:
            continue
        seen.add(function)
        for code in _nested(function.__code__):
            yield _uses_in(code)
            for name in code.co_names:
                helper = function.__globals__.get(name)
                is_helper = inspect.isfunction(helper) and helper.__module__ == function.__module__
                waiting += [*methods.get(name, ()), *([helper] if is_helper else [])]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.cache
def _uses_in(code: CodeType) -> _Uses:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    jumps = [(step.offset, step.argval) for step in steps if "JUMP" in step.opname or step.opname == "FOR_ITER"]
    first_return = next((step.offset for step in steps if step.opname.startswith("RETURN_")), len(code.co_code))
    constants = {
        item for each in code.co_consts for item in (each if type(each) is tuple else [each]) if type(item) is str
    }
    uses: Any = _Uses._make(set() for _ in _Uses._fields)
    uses.names.update(code.co_names, constants)
    if not {"getattr", "hasattr"}.isdisjoint(code.co_names):
        uses.reads.update(constants)
    for index, step in enumerate(steps):
        if step.opname == "STORE_ATTR":
            uses.writes.add(step.argval)
            if step.offset < first_return and not any(start < step.offset < end for start, end in jumps):
                uses.sure_writes.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval not in uses.sure_writes:
            uses.reads.add(step.argval)
            if any(map(_loads_reader, steps[max(0, index - 2) : index])):
                uses.wholes.add(step.argval)
            if _look_inside(steps[index + 1 : index + 4]):
                uses.looks.add(step.argval)
    return _Uses(*map(frozenset, uses))


def _loads_reader(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD") and step.argval in _READERS


def _look_inside(following: Sequence[dis.Instruction]) -> bool:
    """Whether these instructions test, walk, index or slice what has just been loaded."""
    first, second, third, *_ = *(step.opname for step in following), "", ""
    tests = first.endswith(("_IF_TRUE", "_IF_FALSE", "_OR_POP", "CONTAINS_OP", "TO_BOOL", "UNARY_NOT"))
    return tests or first == "GET_ITER" or second == "BINARY_SUBSCR" or third.endswith("_SLICE")
