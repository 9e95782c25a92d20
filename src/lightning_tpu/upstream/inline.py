"""Turns our edit of a member into upstream's edited member."""

import ast
from typing import Any

import libcst as cst
import libcst.matchers as m

from lightning_tpu.graft.fingerprint import fingerprint
from lightning_tpu.upstream import ExportError
from lightning_tpu.upstream.syntax import code_of, is_docstring

_ORIGINAL_CALL = m.Call(func=m.Call(func=m.Name("original")))
_ORIGINAL_STATEMENT = m.SimpleStatementLine([
    m.Expr(_ORIGINAL_CALL) | m.Return(_ORIGINAL_CALL) | m.Assign(value=_ORIGINAL_CALL)
])


def without_prefix(module: cst.Module) -> cst.Module:
    """``upstream.NAME`` is just ``NAME`` in upstream's own file."""
    result: Any = m.replace(module, m.Attribute(value=m.Name("upstream")), lambda node, _: node.attr)  # type: ignore[attr-defined]
    return result


def edited(ours: list[Any], theirs: list[Any]) -> list[Any]:
    """Each argument holds the statements that define the member. A property with a setter has two."""
    if isinstance(ours[0], cst.FunctionDef):
        return [edited_function(new, old) for new, old in zip(ours, theirs, strict=True)] if theirs else ours
    value: Any = ours[0].body[0].value
    if m.matches(value, m.Name("removed")):
        return []
    if theirs and isinstance(function := theirs[0], cst.FunctionDef):
        itself = m.Name(function.name.value)
        if m.matches(value, m.Call(args=[m.Arg(itself | m.Attribute(attr=itself))])):  # `log = decorator(Class.log)`
            return [function.with_changes(decorators=[cst.Decorator(value.func), *function.decorators])]
    return ours


def edited_function(ours: cst.FunctionDef, theirs: cst.FunctionDef) -> cst.FunctionDef:
    """Our body around theirs. Their docstring stays unless we have one, and their signature unless ours differs."""
    their_body: list[Any] = list(theirs.body.body)
    docstring = [their_body.pop(0)] if is_docstring(their_body[0]) else []
    their_body = [statement for statement in their_body if code_of(statement).strip() != "pass"]
    body = _inline(list(ours.body.body), theirs, their_body, is_last=True)
    if m.findall(ours.with_changes(body=cst.IndentedBlock(body)), m.Name("original")):
        raise ExportError(f"In `{ours.name.value}`, `original(...)(...)` must be a statement, a `return` or assigned.")
    if not is_docstring(body[0]):
        body = [*docstring, *body]
    header = theirs if _signature(ours) == _signature(theirs) else ours
    return header.with_changes(leading_lines=theirs.leading_lines, body=header.body.with_changes(body=body))


def _signature(function: cst.FunctionDef) -> str:
    stub = function.with_changes(body=cst.IndentedBlock([cst.parse_statement("pass")]))
    return fingerprint(ast.parse(code_of(stub)).body)


def _inline(statements: list[Any], theirs: cst.FunctionDef, their_body: list[Any], is_last: bool) -> list[Any]:
    result = []
    for index, statement in enumerate(statements):
        ends_function = is_last and index == len(statements) - 1
        if m.matches(statement, _ORIGINAL_STATEMENT):
            expansion = _expansion(statement.body[0], theirs, their_body, ends_function)
            lines = [line for item in (statement, *expansion[:1]) for line in item.leading_lines]
            result += [*(first.with_changes(leading_lines=lines) for first in expansion[:1]), *expansion[1:]]
        elif isinstance(statement, cst.If | cst.Else | cst.With | cst.Try):
            inner = _inline(list(statement.body.body), theirs, their_body, ends_function)
            statement = statement.with_changes(body=statement.body.with_changes(body=inner))
            if isinstance(statement, cst.If) and statement.orelse:
                (orelse,) = _inline([statement.orelse], theirs, their_body, ends_function)
                statement = statement.with_changes(orelse=orelse)
            result.append(statement)
        else:
            result.append(statement)
    return result


def _expansion(call: Any, theirs: cst.FunctionDef, their_body: list[Any], ends_function: bool) -> list[Any]:
    name = theirs.name.value
    parameters = [parameter.name.value for parameter in (*theirs.params.params, *theirs.params.kwonly_params)]
    if [code_of(argument.value) for argument in call.value.args if not argument.star] != parameters:
        raise ExportError(f"In `{name}`, pass `original(...)` exactly its own parameters: {', '.join(parameters)}.")

    block = cst.IndentedBlock(their_body)
    nested = [found for function in m.findall(block, m.FunctionDef()) for found in m.findall(function, m.Return())]
    returns = [found for found in m.findall(block, m.Return()) if not any(found is other for other in nested)]
    ends_with_return = bool(their_body) and m.matches(their_body[-1], m.SimpleStatementLine([m.Return()]))
    if isinstance(call, cst.Assign) and ends_with_return and len(returns) == 1:
        value = their_body[-1].body[0].value
        if code_of(value) == code_of(call.targets[0].target):
            return their_body[:-1]
        return [*their_body[:-1], their_body[-1].with_changes(body=[call.with_changes(value=value)])]
    if isinstance(call, cst.Return) and ends_with_return:
        return their_body
    if not isinstance(call, cst.Assign) and ends_function or isinstance(call, cst.Expr) and not returns:
        return their_body
    raise ExportError(
        f"Upstream's `{name}` can return early, so `original(...)` must be the last thing that ours does."
    )
