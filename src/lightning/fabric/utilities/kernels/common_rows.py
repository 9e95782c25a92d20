"""The faults that both runtimes have. Each table says in which operators, and where."""

import functools
import math

import torch
import torch.nn.functional as F

from lightning.fabric.utilities.kernels import arithmetic, extremes, general, indexing, labels, normalization, windows
from lightning.fabric.utilities.kernels.examples import _given, _marking, _step_on_sparse_embedding, _with_gradient
from lightning.fabric.utilities.patches.operators import _Row

_LARGE_MEAN = functools.partial(
    _Row,
    fault="Normalizing values far from 0 loses their variance",
    kernel=normalization._around_first_value,
    when=normalization._measures_in_float32,
    example=_given(lambda x: F.layer_norm(x, [3]), [1000.0, 1000.125, 1000.25]),
)
_NARROW_SUM = functools.partial(
    _Row,
    fault="A sum of bfloat16 values is rounded after each addition",
    kernel=general._in_float32,
    when=general._is_narrow,
    example=_given(torch.sum, torch.full((32, 30), 0.75, dtype=torch.bfloat16)),
)
_NARROW_ON_HOST = functools.partial(
    _Row,
    fault="A loss that runs on the host raises in bfloat16",
    kernel=general._in_float32,
    when=general._is_narrow,
    example=_given(
        lambda x, y: F.multilabel_margin_loss(x if x.is_cpu else x.bfloat16(), y).float(), [1.0, 2.0], [0, -1]
    ),
)
_NARROW_BIAS = functools.partial(
    _Row,
    fault="The gradient of a convolution's bias is summed in bfloat16",
    operators="convolution_backward",
    kernel=windows._bias_gradient_apart,
    when=windows._sums_narrow_bias,
    example=_with_gradient(
        lambda bias: F.conv2d(bias.new_ones(4, 1, 30, 30), bias.new_ones(1, 1, 1, 1), bias).square().sum(),
        1,
        dtype=torch.bfloat16,
    ),
)
_INFINITE_EXTREME = functools.partial(
    _Row,
    fault="The maximum of -inf, and the minimum of inf, is finite",
    kernel=extremes._reaching_infinity,
    when=extremes._is_floating,
    example=_given(lambda x: x.amax(1), [[-math.inf, -math.inf], [0.0, 1.0]]),
)
_FLOORED_QUOTIENT = functools.partial(
    _Row,
    fault="Floor division rounds the quotient first",
    kernel=arithmetic._floor_of_exact_quotient,
    when=arithmetic._floors_floats,
    example=_given(lambda x: x.div(0.1, rounding_mode="floor"), [1.0]),
)
_NEGATIVE_POWER = functools.partial(
    _Row,
    fault="-1 to a negative whole power is 0",
    kernel=lambda call, input, exponent: call.proceed(exponent=torch.where(input == -1, exponent.abs(), exponent)),
    when=lambda input, exponent: all(
        getattr(item, "dtype", None) in (torch.int32, torch.int64) for item in (input, exponent)
    ),
    example=_given(torch.pow, [-1], [-3]),
)
_NEGATIVE_PADDING = functools.partial(
    _Row,
    fault="Negative padding fails",
    kernel=windows._pad_then_crop,
    when=windows._crops,
    example=_with_gradient(lambda x: F.pad(x, (-4, 5, 0, 0), "replicate"), 1, 2, 4, 4),
)
_SPARSE_GRADIENT = functools.partial(
    _Row,
    fault="An embedding with `sparse=True` raises in the backward, or in the optimizer",
    operators="embedding_backward _embedding_bag_backward",
    kernel=indexing._dense_gradient,
    when=lambda sparse, **_: sparse,
    example=_step_on_sparse_embedding,
)
_CLASS_OUT_OF_RANGE = functools.partial(
    _Row,
    fault="A class out of range gives a loss",
    kernel=labels._checking_classes,
    when=labels._names_classes,
    example=_marking(F.cross_entropy, [[1.0, 2.0], [3.0, 1.0]], [0, 2]),
)
_PROBABILITY_OUT_OF_RANGE = functools.partial(
    _Row,
    fault="A binary target beyond 0 and 1 gives a loss",
    operators="binary_cross_entropy",
    kernel=labels._checking_probabilities,
    example=_marking(F.binary_cross_entropy, [0.5], [2.0]),
)
_TOKEN_OUT_OF_RANGE = functools.partial(
    _Row,
    fault="A token out of range gets another's embedding",
    operators="embedding",
    kernel=labels._checking_rows,
    example=_marking(F.embedding, [2], [[1.0], [2.0]]),
)
_INDEX_OUT_OF_RANGE = functools.partial(
    _Row,
    fault="An index out of range is clamped or dropped",
    kernel=labels._checking_index,
    example=_marking(lambda x, index: x.gather(0, index), [1.0, 2.0], [2]),
)
_INDICES_OUT_OF_RANGE = functools.partial(
    _Row,
    fault="A position out of range in `x[positions]` is clamped",
    operators="index.Tensor",
    kernel=labels._checking_indices,
    when=labels._has_only_positions,
    example=_marking(lambda x, index: x[index], [1.0, 2.0], [2]),
)


def _with_gradients(*names: str) -> str:
    return " ".join(f"{name} {name}_backward" for name in names)
