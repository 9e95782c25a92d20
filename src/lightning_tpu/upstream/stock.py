"""Lightning's own version of each member that an export edits. An earlier export may lie on top of it in the clone."""

import ast
import functools

from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.members import Member
from lightning_tpu.upstream import SOURCE
from lightning_tpu.upstream.changes import fork, pull_requests
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.merge import Merge

_parse = functools.cache(ast.parse)


def stock_file(clone: Clone, member: Member) -> str | None:
    """The newest version of the file in which the member is stock, or ``None`` if others have changed it since."""
    present = clone.base(SOURCE + member.path) or ""
    if member.is_stock(_parse(present)):
        return present
    stock = next((text for text in clone.history(SOURCE + member.path) if member.is_stock(_parse(text))), None)
    if stock is None:
        return None
    for change in (*pull_requests().values(), fork()):
        if member in change.members:
            merge = Merge(stock, SOURCE + member.path)
            merge.amend(member.name, change.file_of(member).read_text(encoding="utf-8"), stock)
            if _code(merge.finish(), member) == _code(present, member):
                return stock
    return None


def _code(file: str, member: Member) -> str:
    return fingerprint.fingerprint(fingerprint.definitions(_parse(file), member.name))
