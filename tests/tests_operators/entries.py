"""PyTorch's databases of operators, layers and optimizers, as cases that run on any device."""

import copy
import functools
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map_only

from lightning.fabric.utilities.parameters import _keep_parameters


class Case(NamedTuple):
    given: object  # what to show of the sample
    run: Callable  # takes a function that places tensors, and the device. Returns named results.


class Entry(NamedTuple):
    name: str
    cases: Callable  # takes a dtype, and returns all cases
    is_trained: bool = False


def entries():
    for op in op_db:
        yield Entry(".".join(filter(None, (op.name, op.variant_test_name))), functools.partial(_operator_cases, op))
    for info in module_db:
        yield Entry(info.name, functools.partial(_layer_cases, info), is_trained=True)
    for info in optim_db:
        yield Entry(f"optim.{info.name}", functools.partial(_optimizer_cases, info), is_trained=True)


def draw(entry, dtype, count, seed):
    torch.manual_seed(seed)
    cases = list(entry.cases(dtype)) if dtype.is_floating_point or not entry.is_trained else []
    return random.Random(seed).sample(cases, min(count, len(cases)))


def end_step(device):
    """Or torch_xla would compile a graph for each read."""
    if device.type == "xla":
        sys.modules["torch_xla"].sync()


def _operator_cases(op, dtype):
    if dtype in op.supported_dtypes("cpu"):
        has_gradient = dtype.is_floating_point and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        for sample in op.sample_inputs("cpu", dtype, requires_grad=has_gradient):
            given = (sample.input, *sample.args), sample.kwargs
            if "attention" in op.name:
                given = _without_dropout(*given)
            yield Case(given, functools.partial(_call, op, given))


def _without_dropout(args, kwargs):
    """With it, nothing could be compared. It is attention's only float among the positional arguments."""
    args = tuple(0.0 if isinstance(arg, float) else arg for arg in args)
    return args, {**kwargs, "dropout_p": 0.0} if "dropout_p" in kwargs else kwargs


def _call(op, given, place, device):
    args, kwargs = tree_map_only(torch.Tensor, place, given)
    output = op(*args, **{**kwargs, "device": device} if "device" in kwargs else kwargs)
    return {"output": output, "gradient": _gradients(output, (args, kwargs)), "input": args}


def _layer_cases(info, dtype):
    for training in (True, False):
        for sample in info.module_inputs_func(info, "cpu", dtype, True, training):
            layer = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            given = sample.forward_input.args, sample.forward_input.kwargs
            run = functools.partial(_forward, layer.to(dtype).train(training), given)
            if training or info.train_and_eval_differ:
                yield Case((layer, given), functools.partial(run, torch.enable_grad))
            # Some layers take a path of their own there. A lazy one has no weights yet to infer with.
            if not training and not info.is_lazy:
                yield Case((layer, given, "inference"), functools.partial(run, torch.inference_mode))


def _forward(layer, given, mode, place, _device):
    with _keep_parameters(layer := copy.deepcopy(layer)):  # as Lightning moves it, or a lazy layer would break
        layer._apply(place)
    args, kwargs = tree_map_only(torch.Tensor, place, given)
    with mode():
        output = layer(*args, **kwargs)
        gradient = _gradients(output, (args, kwargs, [*layer.parameters()]))
    return {"output": output, "gradient": gradient, "buffer": [*layer.buffers()]}


def _optimizer_cases(info, dtype):
    for sample in info.optim_inputs_func("cpu"):
        table = torch.randn(6, 3, dtype=dtype, requires_grad=True)
        yield Case(sample.kwargs, functools.partial(_train, info, sample.kwargs, table))


def _train(info, options, start, place, device):
    table = place(start)
    optimizer = info.optim_cls([table], **copy.deepcopy(options))

    def closure(rows):
        optimizer.zero_grad()
        found = torch.nn.functional.embedding(rows.to(device), table, sparse=info.only_supports_sparse_grads)
        (loss := (found - 1).square().sum()).backward()
        end_step(device)
        return loss

    for step in range(3):
        optimizer.step(functools.partial(closure, torch.tensor([step, 3, 3, 4])))
    # A step is small beside a weight, and in bfloat16 below its resolution
    return {"weight": table, "step": (table - place(start)) * (100 if start.dtype == torch.float32 else 0)}


def _gradients(output, inputs):
    outputs, leaves = (
        [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.requires_grad]
        for tree in (output, inputs)
    )
    # An operator skips the gradients that nobody has asked for, so also ask for the first and the last alone
    wishes = [leaves, leaves[:1], leaves[-1:]] if len(leaves) > 1 else [leaves]
    # Even weights would hide a gradient that reaches the wrong element
    weights = [torch.linspace(0.5, 1.5, x.numel()).bfloat16().view(x.shape).to(x) for x in outputs]
    gradients = []
    for wish in wishes:
        found = [None] * len(wish)
        if outputs and wish and torch.is_grad_enabled():
            found = torch.autograd.grad(outputs, wish, weights, retain_graph=True, allow_unused=True)
        gradients += [torch.zeros(x.shape, dtype=x.dtype) if grad is None else grad for x, grad in zip(wish, found)]
    return gradients
