"""The operators that torch_xla gets wrong. A call passes the rows of its operator in their order."""

import functools
import math
import os

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lightning.fabric.utilities.kernels import arithmetic, extremes, general, indexing, labels, normalization, windows
from lightning.fabric.utilities.kernels import common_rows as common
from lightning.fabric.utilities.kernels.examples import _buffers_of, _given, _in_turn, _with_gradient
from lightning.fabric.utilities.patches.operators import _mend_operators, _Row

_CSRC = "https://github.com/pytorch/xla/blob/v2.9.0/torch_xla/csrc"
_NORMS = "norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype"
_SCATTERS = "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add scatter_reduce.two"
_SQUARE = [[1.0, 2.0], [3.0, 5.0]]


@functools.cache
def _xla_division() -> object:
    import torch_xla.core.xla_op_registry as registry

    return registry.register("whole_quotient", lambda left, right: left / right)


def _divide_integers(left: Tensor, right: Tensor) -> Tensor:
    return _xla_division()(left, right)  # type: ignore[operator]


@functools.cache
def _stores_bfloat16() -> bool:
    return any(os.environ.get(name) in ("1", "true") for name in ("XLA_USE_BF16", "XLA_DOWNCAST_BF16"))


def _shapes_of_draws(device: torch.device) -> list[int]:
    import torch_xla

    return [len((torch_xla.sync(), torch.empty(size, device=device).exponential_())[1].cpu()) for size in (2, 3)]


_TABLE = (
    # Shapes that the lowerings don't expect
    _Row(
        "`dim=0` on a scalar raises",
        "sum.dim_IntList mean.dim prod.dim_int logsumexp amax amin max.dim min.dim argmax argmin all.dim any.dim"
        " linalg_vector_norm norm.ScalarOpt_dim cumsum cumprod cummax kthvalue topk squeeze_copy.dim squeeze_copy.dims"
        f" gather index_select index_add index_copy index_fill.int_Scalar {_SCATTERS}"
        " masked_scatter _softmax _log_softmax",
        general._with_a_dimension,
        f"{_CSRC}/tensor_methods.cpp",
        _given(lambda x: x.sum(0), 2.0),
        when=general._is_scalar,
    ),
    _Row(
        "The gradient of a scalar's softmax raises",
        "_softmax_backward_data _log_softmax_backward_data",
        general._with_a_dimension,
        f"{_CSRC}/softmax_builder.cpp",
        _with_gradient(lambda x: x.softmax(0)),
        when=general._has_scalar,
    ),
    _Row(
        "An empty tensor raises, or ends the process",
        "roll cumsum cumprod _linalg_svd _linalg_slogdet",
        general._without_reading,
        f"{_CSRC}/xla_lower_util.cpp",
        _given(lambda x: x.roll(2), []),
        when=general._is_empty,
    ),
    _Row(
        "The loss of one sample without a batch ends the process",
        "nll_loss_forward nll_loss_backward",
        labels._as_batch_of_one,
        f"{_CSRC}/nll_loss.cpp",
        _with_gradient(lambda x: F.nll_loss(x, x.new_ones((), dtype=torch.long), x.new_ones(3), reduction="sum"), 3),
        when=lambda input, **_: input.ndim == 1,
    ),
    _Row(
        "A bound with another number of dimensions raises",
        "clamp_min.Tensor clamp_max.Tensor",
        lambda call, **arguments: call.proceed(**dict(zip(arguments, torch.broadcast_tensors(*arguments.values())))),
        f"{_CSRC}/ops/ops_lower_fn.cpp",
        _given(torch.clamp_min, _SQUARE, [2.0, 4.0]),
    ),
    _Row(
        "`cdist` of batches that broadcast raises",
        "_cdist_forward",
        lambda _call, x1, x2, p, **_: torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1),
        f"{_CSRC}/xla_lower_util.cpp",
        _given(torch.cdist, _SQUARE, [_SQUARE, _SQUARE]),
        when=lambda x1, x2, **_: x1.shape[:-2] != x2.shape[:-2],
    ),
    common._NEGATIVE_PADDING(
        operators=common._with_gradients(*(f"{way}_pad{n}d" for way in ("reflection", "replication") for n in "123")),
        source=f"{_CSRC}/data_ops.cpp",
    ),
    _Row(
        "A `PackedSequence` has batch sizes that no recurrent layer can read",
        "_pack_padded_sequence",
        indexing._pack_with_sizes_on_host,
        f"{_CSRC}/aten_xla_type.cpp",
        _with_gradient(lambda x: pad_packed_sequence(pack_padded_sequence(x, [3, 1]))[0], 3, 2, 2),
        differentiable=True,
    ),
    common._SPARSE_GRADIENT(source=f"{_CSRC}/aten_xla_type.cpp", differentiable=True),
    # Arguments that are no part of a graph's hash
    _Row(
        "CELU runs the cached graph of another alpha",
        "celu",
        general._decomposed,
        f"{_CSRC}/ops/ops.cpp",
        _in_turn(_given(F.celu, [-1.0]), _given(lambda x: F.celu(x, 2.0), [-1.0])),
    ),
    _Row(
        "`index_add` and `index_copy` run the cached graph of another dimension",
        "index_add index_copy",
        indexing._along_first_dimension,
        f"{_CSRC}/ops/index_ops.cpp",
        _in_turn(*(_given(lambda x, index, dim=dim: x.index_add(dim, index, x), _SQUARE, [1, 0]) for dim in (0, 1))),
        when=lambda dim, **_: dim != 0,
    ),
    _Row(
        "`exponential_`, as in `gumbel_softmax`, runs the cached graph of another shape",
        "exponential",
        lambda _call, input, lambd, **_: torch.rand_like(input).neg().log1p() / -lambd,
        f"{_CSRC}/ops/exponential.cpp",
        _shapes_of_draws,
        when=lambda generator, **_: generator is None,
    ),
    _Row(
        "Average pooling with a divisor is wrong at the edges, or runs the cached graph of another divisor",
        "avg_pool2d avg_pool3d",
        windows._pool_with_divisor,
        f"{_CSRC}/ops/avg_pool_nd.cpp",
        _with_gradient(lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False, divisor_override=2), 1, 1, 4, 4),
        when=lambda divisor_override, **_: divisor_override is not None,
        differentiable=True,
    ),
    # Activations
    _Row(
        "The gradient of ELU, SELU and CELU takes the input for the output",
        "elu_backward",
        general._decomposed,
        f"{_CSRC}/elementwise.cpp#L448",
        _with_gradient(F.elu, 8),
    ),
    _Row(
        "ReLU6, Hardtanh and Hardswish pass a gradient at their corners",
        "hardtanh_backward hardswish_backward",
        general._decomposed,
        f"{_CSRC}/elementwise.cpp",
        _with_gradient(lambda x: F.relu6(x - x.detach()), 2),
    ),
    _Row(
        "ReLU's gradient hides a NaN, as in LPPool",
        "threshold_backward",
        lambda _call, grad_output, input, threshold: grad_output.masked_fill(input <= threshold, 0),
        f"{_CSRC}/elementwise.cpp",
        _with_gradient(lambda x: F.relu(x + math.nan), 2),
    ),
    # Normalization
    _Row(
        "Batch and instance norm's running variance lacks Bessel's correction",
        "native_batch_norm _native_batch_norm_legit",
        normalization._with_running_statistics,
        f"{_CSRC}/tensor_methods.cpp",
        _buffers_of(lambda: nn.BatchNorm1d(2, momentum=1.0), 4, 2),
        when=normalization._updates_statistics,
    ),
    _Row(
        "The gradient of a batch norm in evaluation mode raises",
        "native_batch_norm_backward",
        general._decomposed,
        f"{_CSRC}/batch_norm.cpp",
        _with_gradient(lambda x: F.batch_norm(x, x.new_zeros(2), x.new_ones(2)), 4, 2),
        when=lambda train, **_: not train,
    ),
    common._LARGE_MEAN(operators="native_batch_norm", source=f"{_CSRC}/batch_norm.cpp"),
    # Labels and indices
    common._CLASS_OUT_OF_RANGE(operators="nll_loss_forward nll_loss2d_forward", source=f"{_CSRC}/nll_loss.cpp"),
    common._PROBABILITY_OUT_OF_RANGE(source=f"{_CSRC}/reduction.cpp"),
    common._TOKEN_OUT_OF_RANGE(source=f"{_CSRC}/tensor_ops.cpp"),
    common._INDEX_OUT_OF_RANGE(
        operators=f"gather index_select index_add index_copy {_SCATTERS}", source=f"{_CSRC}/xla_lower_util.cpp"
    ),
    common._INDICES_OUT_OF_RANGE(source=f"{_CSRC}/ops/index_ops.cpp"),
    _Row(
        "A diagonal of other than the last two dimensions is wrong",
        "diagonal_copy diagonal_scatter",
        indexing._on_last_dimensions,
        f"{_CSRC}/matrix.cpp",
        _with_gradient(lambda x: x.diagonal(2, 0, 1), 5, 5, 5),
        when=lambda input, **_: input.ndim > 2,
    ),
    _Row(
        "A write through `as_strided` lands elsewhere",
        "as_strided_scatter",
        indexing._scatter_by_strides,
        f"{_CSRC}/ops/as_strided_view_update.cpp",
        _given(lambda x, new: x.as_strided_scatter(new, (2, 1, 1, 2), (1, 2, 4, 8)), [0.0] * 16, [[[[1.0, 2.0]]]] * 2),
    ),
    _Row(
        "`_chunk_cat` gives zeros",
        "_chunk_cat",
        general._decomposed,
        f"{_CSRC}/aten_xla_type.cpp",
        _given(lambda x: torch._chunk_cat([x, x[..., None]], 0, 3), _SQUARE),
    ),
    # Reductions
    _Row(
        "A norm or distance of infinite order is 1",
        _NORMS,
        arithmetic._vector_norm,
        f"{_CSRC}/ops/ops.cpp",
        _given(lambda x: torch.dist(x, -x, math.inf), _SQUARE),
        when=arithmetic._has_infinite_order,
    ),
    _Row(
        "`pdist` of infinite order is 1, and of order 0 is infinite",
        "_pdist_forward",
        arithmetic._distances_of_pairs,
        f"{_CSRC}/ops/ops.cpp",
        _given(lambda x: F.pdist(x, math.inf), _SQUARE),
        when=lambda p, **_: p in (0, math.inf),
    ),
    _Row(
        "`amax` and `amin` without a dimension reduce nothing",
        "amax amin",
        extremes._over_all_dimensions,
        f"{_CSRC}/reduction.cpp",
        _given(torch.amax, _SQUARE),
        when=lambda dim, **_: not dim,
    ),
    _Row(
        "The position of a maximum or minimum passes over a NaN",
        "argmax argmin max.dim min.dim",
        extremes._pointing_at_nan,
        f"{_CSRC}/reduction.cpp",
        _given(torch.argmax, [1.0, math.nan, 3.0]),
        when=extremes._is_floating,
    ),
    common._INFINITE_EXTREME(operators="amax amin max min max.dim min.dim", source=f"{_CSRC}/reduction.cpp"),
    _Row(
        "The norm of order -inf of infinities is finite",
        "linalg_vector_norm",
        lambda _call, input, dim, keepdim, dtype, **_: input.to(dtype or input.dtype).abs().amin(dim or [], keepdim),
        f"{_CSRC}/ops/ops.cpp",
        _given(lambda x: torch.linalg.vector_norm(x, -math.inf), [math.inf, math.inf]),
        when=lambda ord, **_: ord == -math.inf,
    ),
    _Row(
        "A clamp on one side makes an infinity on the other finite",
        "clamp clamp_min clamp_max",
        extremes._clamp_with_both_bounds,
        f"{_CSRC}/tensor_methods.cpp#L183",
        _given(lambda x: x.clamp(max=0), [-math.inf]),
        when=extremes._lacks_a_bound,
    ),
    _Row(
        "`logsumexp` of infinities is NaN, and of integers raises",
        "logsumexp",
        general._decomposed,
        f"{_CSRC}/reduction.cpp",
        _given(lambda x: x.logsumexp(0), [math.inf, 0.0]),
    ),
    _Row(
        "`cummax` names the first of equal values, and forgets a NaN",
        "cummax",
        extremes._cummax_to_last_tie,
        f"{_CSRC}/ops/cummax.cpp",
        _given(lambda x: x.cummax(0).indices, [1.0, 1.0, 2.0, 2.0]),
    ),
    _Row(
        "A running sum or product of bools or small integers keeps their type",
        "cumsum cumprod",
        lambda call, input, **_: call.proceed(input=input.long()),
        f"{_CSRC}/tensor_methods.cpp",
        _given(lambda x: x.cumsum(0), [True, True]),
        when=lambda input, dtype, **_: dtype is None and not (input.is_floating_point() or input.is_complex()),
    ),
    _Row(
        "`count_nonzero` counts in its input's type",
        "count_nonzero count_nonzero.dim_IntList",
        lambda _call, input, dim: (input != 0).sum(None if dim == [] else dim),
        f"{_CSRC}/tensor_methods.cpp",
        _given(torch.count_nonzero, [True, True]),
    ),
    common._NARROW_SUM(
        operators=f"sum sum.dim_IntList mean mean.dim prod prod.dim_int cumsum {_NORMS} linalg_vector_norm"
        " var.correction std.correction var_mean.correction std_mean.correction _softmax _log_softmax"
        " avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d _adaptive_avg_pool2d_backward"
        " mse_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits _prelu_kernel_backward"
        " nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward",
        source=f"{_CSRC}/reduction.cpp",
    ),
    _Row(
        "A sum of float32 values is rounded after each addition, where a variable stores them as bfloat16",
        "sum sum.dim_IntList mean mean.dim",
        arithmetic._sum_as_product,
        f"{_CSRC}/dtype.cpp",
        example=None,
        when=lambda input, **_: _stores_bfloat16() and input.is_floating_point() and input.numel() > 1,
    ),
    common._NARROW_ON_HOST(
        operators="multi_margin_loss multilabel_margin_loss_forward ctc_loss.IntList ctc_loss.Tensor",
        source=f"{_CSRC}/aten_fallback.cpp",
        differentiable=True,
    ),
    common._NARROW_BIAS(source=f"{_CSRC}/convolution.cpp"),
    # Arithmetic
    common._FLOORED_QUOTIENT(operators="div.Tensor_mode floor_divide", source=f"{_CSRC}/tensor_methods.cpp"),
    _Row(
        "Integers are divided as float32",
        "div.Tensor_mode floor_divide",
        functools.partial(arithmetic._integer_quotient, _divide_integers),
        f"{_CSRC}/tensor_methods.cpp",
        _given(lambda x: x // 1 - 2**24, [2**24 + 1]),
        when=arithmetic._rounds_integers,
    ),
    _Row(
        "`asin` and `isneginf` compute a bool as a bool",
        "asin isneginf",
        lambda call, input: call.proceed(input=input.to(torch.get_default_dtype())),
        f"{_CSRC}/ops/ops_lower_fn.cpp",
        _given(torch.isneginf, [False]),
        when=lambda input: not (input.is_floating_point() or input.is_complex()),
    ),
    common._NEGATIVE_POWER(operators="pow.Tensor_Tensor", source=f"{_CSRC}/tensor_methods.cpp"),
    _Row(
        "The magnitude of a complex number is complex, so its gradient raises",
        "abs",
        lambda _call, input: torch.linalg.vector_norm(torch.view_as_real_copy(input), dim=-1),
        f"{_CSRC}/ops/ops_lower_fn.cpp",
        _with_gradient(lambda x: torch.fft.rfft(x).abs(), 4),
        when=lambda input: input.is_complex(),
    ),
    _Row(
        "The SVD of a batch mixes its matrices, so it runs on the host",
        "_linalg_svd",
        general._on_host,
        f"{_CSRC}/aten_xla_type.cpp",
        _given(lambda x: torch.linalg.matrix_norm(x, "nuc"), [_SQUARE, _SQUARE, _SQUARE]),
        when=lambda A, **_: A.ndim > 2,
    ),
    _Row(
        "The gradient of `logdet` raises, so it runs on the host where one is needed",
        "_linalg_slogdet",
        lambda call, A: tuple(part.to(A.device) for part in call.operator(A.cpu())),
        f"{_CSRC}/aten_xla_type.cpp",
        _with_gradient(lambda x: x.slogdet()[1], 2, 2),
        when=lambda A: A.requires_grad and torch.is_grad_enabled(),
        differentiable=True,
    ),
    _Row(
        "`inv_ex` gives a status for each element",
        "linalg_inv_ex",
        arithmetic._inverse_with_one_status,
        f"{_CSRC}/aten_xla_type.cpp",
        _given(lambda x: torch.linalg.inv_ex(x).info, _SQUARE),
        when=lambda check_errors, **_: not check_errors,
    ),
    _Row(
        "Some distributions raise when they are given a generator",
        "exponential_ cauchy_ geometric_ log_normal_",
        general._filled_on_host,
        f"{_CSRC}/aten_xla_type.cpp",
        _given(lambda x: x.exponential_(generator=torch.Generator().manual_seed(0)), _SQUARE),
        when=lambda generator, **_: generator is not None,
        differentiable=True,
    ),
    # Images
    _Row(
        "Upsampling ignores a scale that gives no whole size",
        "upsample_nearest2d upsample_bilinear2d",
        general._decomposed,
        f"{_CSRC}/aten_xla_type.cpp",
        _with_gradient(lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"), 1, 1, 4, 4),
        when=windows._has_inexact_scale,
        differentiable=True,
    ),
    _Row(
        "`pixel_shuffle` raises, or gives another shape",
        "pixel_shuffle",
        general._decomposed,
        f"{_CSRC}/xla_lower_util.cpp",
        _with_gradient(lambda x: F.pixel_shuffle(x, 3), 1, 9, 2, 2),
    ),
)


def _mend() -> list[torch.library.Library]:
    return _mend_operators(_TABLE, "XLA")
