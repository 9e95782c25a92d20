"""Decides whether a device's results for a case are the CPU's."""

import sys
from contextlib import suppress

import torch
from torch.utils._pytree import tree_leaves

from tests_operators.exceptions import excuse_for

CPU = torch.device("cpu")
# Of a value, and of the largest in its tensor. bfloat16 has 8 bits, and rounds after every operation.
TOLERANCES = {torch.float32: (1e-3, 1e-4), torch.bfloat16: (4e-2, 4e-2)}


def fault_of(name, case, dtype, device):
    """What is wrong, or ``None``."""
    try:
        answers = [_results(case, CPU)]
    except Exception as error:  # which our kernels may cause, since the CPU's calls pass them too
        return f"refused on the CPU {_one_line(error)}"
    if dtype == torch.bfloat16:  # where the CPU's own rounding may be the larger
        with suppress(RuntimeError):  # a sample that asks for bfloat16 by name
            answers.append(_results(case, CPU, widen=True))
    try:
        got = _results(case, device)
    except Exception as error:
        return f"raises {_one_line(error)}"
    for part, leaves in got.items():
        if len(leaves) != len(answers[0][part]):
            return f"wrong {part}: {len(leaves)} values for {len(answers[0][part])}"
        for index, leaf in enumerate(leaves):
            rights = [answer[part][index] for answer in answers]
            if difference := _difference(leaf, rights, dtype, excuse_for(name, dtype, f"{part} {index}")):
                return f"wrong {part} {index}: {difference}"
    return None


def _results(case, device, widen=False):
    def place(tensor):
        dtype = torch.float32 if widen and tensor.dtype == torch.bfloat16 else tensor.dtype
        import os

        if os.environ.get("EDGES") and tensor.is_floating_point() and tensor.layout == torch.strided:
            t = (tensor.detach() / 3).round().contiguous() * 3
            if os.environ["EDGES"] == "inf" and t.numel() > 3:
                t.view(-1)[[0, -1]] = torch.tensor([float("inf"), -float("inf")], dtype=t.dtype)
                return t.to(device)
            return t.to(device).requires_grad_(tensor.requires_grad)
        return tensor.detach().clone().to(device, dtype).requires_grad_(tensor.requires_grad)

    def read(leaf):
        return leaf.detach().cpu().to_dense() if torch.is_tensor(leaf) else leaf

    results = case.run(place, device)
    if device.type == "xla":  # one graph for all, as in a step
        sys.modules["torch_xla"].sync()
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
    is_right = torch.zeros(got.shape, dtype=torch.bool)
    for right in rights:
        if right.shape == got.shape:
            is_right |= _is_close(got, right, dtype)
    if (
        ~is_right
    ).sum() <= got.numel() // 100_000:  # rounding can take a rare element across a jump, as of a cell's edge
        return None
    return f"{got[~is_right][0]:.5g} for {first[~is_right][0]:.5g}, at {int((~is_right).sum())} of {got.numel()}"


def _is_close(got, right, dtype):
    if not (got.is_floating_point() or got.is_complex()):
        return got == right
    got, right = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (got, right))
    of_value, of_largest = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
    largest = max([1.0, *right[right.isfinite()].abs().topk(min(1, int(right.isfinite().sum()))).values.tolist()])
    return torch.isclose(got, right, rtol=of_value, atol=of_largest * largest, equal_nan=True)


def _one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:170]}"
