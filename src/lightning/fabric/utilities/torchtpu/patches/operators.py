"""The operators that TorchTPU gets wrong. A call passes the rows of its operator in their order.

``pull_requests/torchtpu-reports.md`` has a draft of a report for each row.

"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from lightning.fabric.utilities.kernels import common_rows as common
from lightning.fabric.utilities.kernels import extremes, general, indexing, normalization, windows
from lightning.fabric.utilities.kernels.call import _Call
from lightning.fabric.utilities.kernels.examples import _buffers_of, _given, _marking, _with_gradient
from lightning.fabric.utilities.patches.operators import _mend_operators, _Row

_CSRC = "https://github.com/google-pytorch/torch_tpu/tree/main/csrc"
_OPS = f"{_CSRC}/ops"
_REGISTRATIONS = f"{_CSRC}/eager/tpu_aten_kernels.cc"
_REFLECTION = 2  # as aten numbers the modes of padding
_CLASS_LOSSES = "cross_entropy_loss nll_loss_nd"


def _without_deferring(call: _Call, **_: Any) -> Any:
    from torch_tpu._internal import execution_mode as modes

    if modes.eager_mode != modes.EagerMode.DEFER_AND_FUSE:
        return call.proceed()
    modes.execution_mode_impl._push_eager_mode(modes.EagerMode.DEFER_NEVER.value)  # `set_eager_mode` would warn
    try:
        return call.proceed()
    finally:
        modes.execution_mode_impl._pop_eager_mode()


_TABLE = (
    # Normalization
    _Row(
        "Batch and instance norm never update their running statistics",
        "native_batch_norm _native_batch_norm_legit",
        normalization._with_running_statistics,
        f"{_OPS}/native_batch_norm",
        _buffers_of(lambda: nn.BatchNorm1d(2), 4, 2),
        when=normalization._updates_statistics,
    ),
    common._LARGE_MEAN(operators="native_batch_norm native_layer_norm native_group_norm", source=f"{_OPS}/layer_norm"),
    _Row(
        "Under `torch.compile`, the gradient of an empty batch's `RMSNorm` ends the process",
        "_fused_rms_norm_backward",
        general._decomposed,
        _REGISTRATIONS,
        example=None,
        when=general._is_empty,
    ),
    # Gradients
    _Row(
        "AvgPool1d and LPPool1d cut the gradient",
        "avg_pool1d",
        general._composite,
        _REGISTRATIONS,
        _with_gradient(lambda x: F.avg_pool1d(x, 2), 1, 2, 4),
        differentiable=True,
    ),
    _Row(
        "A write to `x[:, i, :, j]`, and the gradient of a read, land elsewhere",
        "_index_put_impl_",
        indexing._put_with_indices_first,
        f"{_OPS}/index_put",
        _with_gradient(lambda x: x[:, [0, 1], :, [0, 1]], 3, 3, 3, 3),
        when=indexing._skips_a_dimension,
    ),
    _Row(
        "The gradient of `grid_sample`'s grid is zero unless the image needs a gradient too",
        "grid_sampler_2d_backward grid_sampler_3d_backward",
        lambda call, **_: call.proceed(output_mask=[True, True]),
        f"{_OPS}/grid_sampler",
        _with_gradient(lambda x: F.grid_sample(x.detach(), x / 4), 1, 2, 3, 2),
    ),
    _Row(
        "With reflection, the gradient of `grid_sample`'s grid can have the wrong sign",
        "grid_sampler_2d grid_sampler_3d",
        windows._sample_from_folded_grid,
        f"{_OPS}/grid_sampler",
        _with_gradient(lambda x: F.grid_sample(x, x, "bicubic", "reflection"), 1, 2, 3, 2),
        when=lambda padding_mode, **_: padding_mode == _REFLECTION,
        differentiable=True,
    ),
    _Row(
        "The gradient of one row's `pdist` is not zero",
        "_pdist_backward",
        lambda _call, input, **_: torch.zeros_like(input),
        f"{_OPS}/distance",
        _with_gradient(F.pdist, 1, 1),
        when=lambda input, **_: len(input) < 2,
    ),
    _Row(
        "A layer's gradient is missing, and its decomposition keeps the gradient off the host",
        "hardshrink softshrink _weight_norm_interface upsample_linear1d upsample_trilinear3d multi_margin_loss",
        general._decomposed,
        _REGISTRATIONS,
        _with_gradient(lambda x: F.interpolate(x, scale_factor=2, mode="linear"), 1, 2, 4),
        differentiable=True,
    ),
    _Row(
        "Adagrad raises for a learning rate that is a tensor",
        "_foreach_mul.List _foreach_mul_.List",
        lambda call, input, other: call.proceed(other=[factor.to(input[0].device) for factor in other]),
        f"{_OPS}/foreach_aten_kernels.cc",
        _given(lambda x: torch._foreach_mul([x], [torch.tensor(2.0, device="cpu")]), [1.0]),
        when=lambda input, other: other[0].is_cpu and other[0].ndim == 0,
    ),
    _Row(
        "The gradient of adaptive and fractional max pooling is missing",
        "adaptive_max_pool2d_backward adaptive_max_pool3d_backward fractional_max_pool2d_backward"
        " fractional_max_pool3d_backward",
        windows._gradient_to_indices,
        _REGISTRATIONS,
        _with_gradient(lambda x: F.adaptive_max_pool2d(x, 2), 1, 4, 4),
    ),
    _Row(
        "In evaluation, `TransformerEncoder` with a padding mask asks for a nested tensor, which is missing",
        "_nested_tensor_from_mask_left_aligned",
        lambda _call, **_: False,
        _REGISTRATIONS,
        _given(torch._nested_tensor_from_mask_left_aligned, [[[1.0], [2.0]]], [[False, True]]),
    ),
    common._SPARSE_GRADIENT(source=f"{_OPS}/sparse_coo"),
    # Values
    _Row(
        "CELU divides positive inputs by its alpha",
        "elu.out",
        general._decomposed,
        f"{_OPS}/elu",
        _with_gradient(lambda x: F.celu(x, 2.0), 8),
        when=lambda input_scale, **_: input_scale != 1,
    ),
    common._INFINITE_EXTREME(operators="amax amin max min max.dim min.dim", source=f"{_OPS}/min_max"),
    _Row(
        "Max pooling of -inf is finite",
        "tpu::_max_pool1d tpu::_max_pool2d tpu::_max_pool3d",
        extremes._reaching_infinity,
        f"{_OPS}/pooling",
        _given(lambda x: F.max_pool1d(x, 2), [[-math.inf, -math.inf]]),
        when=extremes._is_floating,
    ),
    common._FLOORED_QUOTIENT(
        operators="div.out_mode floor_divide floor_divide.out floor_divide_.Tensor", source=f"{_OPS}/binary.cc"
    ),
    common._NEGATIVE_POWER(operators="pow.Tensor_Tensor", source=f"{_OPS}/binary.cc"),
    common._NARROW_SUM(
        operators="sum.dim_IntList prod prod.dim_int avg_pool1d avg_pool2d avg_pool3d _adaptive_avg_pool2d"
        " _adaptive_avg_pool3d native_batch_norm_backward native_layer_norm_backward",
        source=f"{_OPS}/reductions",
    ),
    common._NARROW_ON_HOST(
        operators="multilabel_margin_loss_forward multilabel_margin_loss_backward", source=_REGISTRATIONS
    ),
    common._NARROW_BIAS(source=f"{_OPS}/convolution"),
    # Labels and indices
    _Row(
        "A scalar index raises",
        "index_select",
        general._with_a_dimension,
        f"{_OPS}/index_select",
        _given(lambda x, index: x.index_select(0, index), [1.0, 2.0], 1),
        when=general._has_scalar,
    ),
    _Row(
        "`index_reduce` of a matrix ends the process",
        "index_reduce.out",
        indexing._reduce_by_scatter,
        f"{_OPS}/index_reduce",
        _given(lambda x, index: x.index_reduce(1, index, x, "prod"), [[1.0, 2.0], [3.0, 5.0]], [0, 0]),
        when=lambda input, **_: input.ndim > 1,
    ),
    common._CLASS_OUT_OF_RANGE(operators=_CLASS_LOSSES, source=f"{_OPS}/cross_entropy_loss", differentiable=True),
    common._CLASS_OUT_OF_RANGE(
        fault="A class out of range gives a loss in inference mode",
        operators=_CLASS_LOSSES,
        source=f"{_OPS}/cross_entropy_loss",
        example=torch.inference_mode()(_marking(F.nll_loss, [[1.0, 2.0]], [2])),
    ),
    common._PROBABILITY_OUT_OF_RANGE(source=f"{_OPS}/binary_cross_entropy"),
    common._TOKEN_OUT_OF_RANGE(source=f"{_OPS}/embedding"),
    common._INDEX_OUT_OF_RANGE(
        operators="gather index_select index_add.out index_copy.out scatter.src_out scatter.value_out"
        " scatter.reduce_out scatter.value_reduce_out scatter_add.out",
        source=f"{_OPS}/gather",
    ),
    common._INDICES_OUT_OF_RANGE(source=f"{_OPS}/index"),
    common._NEGATIVE_PADDING(
        operators=common._with_gradients(*(f"replication_pad{n}d" for n in "123")), source=f"{_OPS}/replication_pad"
    ),
    _Row(
        "With fusing, `normal` waits for ever to check a tensor of deviations",
        "normal.Tensor_Tensor normal.Tensor_Tensor_out normal.float_Tensor normal.float_Tensor_out",
        _without_deferring,
        f"{_OPS}/normal",
        example=None,
    ),
)


def _mend() -> list[torch.library.Library]:
    return _mend_operators(_TABLE, "PrivateUse1")
