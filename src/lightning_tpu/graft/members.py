"""The members of Lightning's that one of our files edits."""

import ast
import functools
from typing import NamedTuple

from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.groups import EDITS


class Member(NamedTuple):
    """A function, attribute or docstring of Lightning's file ``path``, named ``Class.name`` or ``name``."""

    path: str
    name: str

    @property
    def is_docstring(self) -> bool:
        return self.name.endswith(".__doc__")

    def is_stock(self, file: ast.Module) -> bool:
        """Whether ``file`` has a version that we know, or lacks a member that we add."""
        theirs = fingerprint.definitions(file, self.name)
        known = fingerprint.known_fingerprints().get(str(self))
        return fingerprint.fingerprint(theirs) in known if known else not theirs

    def __str__(self) -> str:
        return f"{self.path}::{self.name}"


@functools.cache
def members_of(path: str) -> list[Member]:
    """Any other definition of our file is a helper: one that is in no amended class, and has no fingerprint."""
    known = fingerprint.known_fingerprints()
    return [member for member in definitions_in(path) if "." in member.name or str(member) in known]


def definitions_in(path: str) -> list[Member]:
    names: list[str | None] = []
    for node in fingerprint.parse(EDITS / path).body:
        if isinstance(node, ast.ClassDef) and any(ast.unparse(word.value) == "Amend" for word in node.keywords):
            names += [f"{node.name}.{fingerprint.defined_name(item) or '__doc__'}" for item in node.body]
        else:
            names.append(fingerprint.defined_name(node))
    return [Member(path, name) for name in dict.fromkeys(names) if name]
