"""Decides whether a device's results for a case are the CPU's."""

import torch
from torch.utils._pytree import tree_leaves

from tests_operators.entries import end_step
from tests_operators.exceptions import IN_BFLOAT16, excuse_for

CPU = torch.device("cpu")
# Of a value, and of the largest in its tensor. bfloat16 has 8 bits, and rounds after every operation.
TOLERANCES = {torch.float32: (1e-3, 1e-4), torch.bfloat16: (4e-2, 4e-2)}
RARE = 1e-5  # the share of elements that rounding may take across a jump, such as a pixel's edge


def fault_of(name, case, dtype, device):
    """What is wrong, or ``None``."""
    answers, refusal = [], None
    for widen in (False, True) if dtype == torch.bfloat16 else (False,):  # the CPU's own rounding may be the larger
        try:
            answers.append(_results(case, CPU, widen))
        except Exception as error:
            refusal = error
    if not answers:  # which a kernel of ours may cause, since the CPU's calls pass them too
        return f"refused on the CPU {_one_line(refusal)}"
    try:
        got = _results(case, device)
    except Exception as error:
        return f"raises {_one_line(error)}"
    precision = torch.bfloat16 if name in IN_BFLOAT16 else dtype
    for part, leaves in got.items():
        if len(leaves) != len(answers[0][part]):
            return f"wrong {part}: {len(leaves)} values for {len(answers[0][part])}"
        for index, leaf in enumerate(leaves):
            rights = [answer[part][index] for answer in answers]
            if difference := _difference(leaf, rights, precision, excuse_for(name, dtype, f"{part} {index}")):
                return f"wrong {part} {index}: {difference}"
    return None


def _results(case, device, widen=False):
    def place(tensor):
        dtype = torch.float32 if widen and tensor.dtype == torch.bfloat16 else tensor.dtype
        if torch.nn.parameter.is_lazy(tensor):
            return tensor.to(device, dtype)
        return tensor.detach().clone().to(device, dtype).requires_grad_(tensor.requires_grad)

    def read(leaf):
        if not torch.is_tensor(leaf):
            return leaf
        return leaf.detach().to(CPU, torch.bfloat16 if widen and leaf.dtype == torch.float32 else leaf.dtype).to_dense()

    results = case.run(place, device)
    end_step(device)
    return {part: [*map(read, tree_leaves(tree))] for part, tree in results.items()}


def _difference(got, rights, dtype, excuse):
    first = rights[0]
    if excuse and excuse.any_form:
        return None
    if not (torch.is_tensor(got) and torch.is_tensor(first)):
        return None if repr(got) == repr(first) else f"{got!r} for {first!r}"
    if (got.shape, got.dtype) != (first.shape, first.dtype):
        return f"{got.dtype}{[*got.shape]} for {first.dtype}{[*first.shape]}"
    if excuse:
        return None
    is_right = _is_close(got, [right for right in rights if right.shape == got.shape], dtype)
    if int((~is_right).sum()) <= RARE * got.numel():
        return None
    return f"{got[~is_right][0]:.5g} for {first[~is_right][0]:.5g}, at {int((~is_right).sum())} of {got.numel()}"


def _is_close(got, rights, dtype):
    """Where the CPU has two answers, either will do, and their distance shows how much rounding can add."""
    if not (got.is_floating_point() or got.is_complex()):
        return (got == rights[0]) | (got == rights[-1])
    got, first, last = (
        x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (got, rights[0], rights[-1])
    )
    of_value, of_largest = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
    largest = float(torch.cat([first[first.isfinite()].abs(), torch.ones(1)]).max())
    allowed = of_value * last.abs() + of_largest * largest + (first - last).abs().nan_to_num(0, 0)
    is_same = (got == first) | (got == last) | (got.isnan() & (first.isnan() | last.isnan()))
    return is_same | (last.isfinite() & (torch.minimum((got - first).abs(), (got - last).abs()) <= allowed))


def _one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:170]}"
