"""The patches of other libraries for torch_xla, in their order. A process that uses no TPU gets none."""

from enum import Enum, auto

from lightning.fabric.utilities.patches import sparse_adam
from lightning.fabric.utilities.patching import _Patch, _Patches
from lightning.fabric.utilities.xla.patches import (
    alike_graphs,
    all_reduce,
    cached_precision,
    compilation,
    data_pipes,
    device_stream,
    gather_by_sum,
    grouped_convolutions,
    habits,
    host_metrics,
    hub_kernels,
    inner_views,
    jax_lookup,
    methods,
    metrics,
    new_threads,
    operators,
    own_collectives,
    recomputation,
    scalars,
    start_up,
    trip_kernels,
)

_TORCH = "https://github.com/pytorch/pytorch/blob/v2.9.0/torch"
_XLA = "https://github.com/pytorch/xla/blob/v2.9.0/torch_xla"
_THREAD_PER_DEVICE = f"{_XLA}/_internal/pjrt.py"
_WITH_V3 = "We drop TPU v2 and v3."


class _When(Enum):
    SPAWN = auto()  # in the process that is about to fork the workers
    TWO_RANKS = auto()  # in a process that runs two ranks, as on TPU v2 and v3
    DEVICE = auto()  # once a device is set up
    SEVERAL_CORES = auto()  # once that device is one of several
    SHARDING = auto()  # once the runtime shows all chips as one device
    RECORDING = auto()  # on rank 0, when a step's reads are first recorded


def _redirect_distributed() -> None:
    from lightning.fabric.utilities.xla.patches import default_group  # some builds of torch have no `torch.distributed`

    default_group._redirect_distributed()


_PATCHES = _Patches(
    _Patch(
        _When.SPAWN,
        start_up._report_failed_starts,
        reason="`xmp.spawn` shows a process's error only when all have ended, and the others wait for that process.",
        upstream=f"{_XLA}/_internal/pjrt.py",
        until="`xmp.spawn` ends its other processes when one fails.",
    ),
    _Patch(
        _When.TWO_RANKS,
        new_threads._pass_rank_to_new_threads,
        reason="A thread or a pool's task would act for the first rank of the process, whichever has started it.",
        upstream=_THREAD_PER_DEVICE,
        until=_WITH_V3,
    ),
    _Patch(
        _When.TWO_RANKS,
        data_pipes._walk_data_pipes_in_turn,
        reason="torch walks a `DataPipe` through a hook of the whole process.",
        upstream=f"{_TORCH}/utils/data/graph.py",
        until=_WITH_V3,
    ),
    _Patch(
        _When.TWO_RANKS,
        scalars._read_scalars_without_the_gil,
        reason="torch holds the GIL while it reads a tensor that is passed for a number, and stops the other rank.",
        upstream=_THREAD_PER_DEVICE,
        until=_WITH_V3,
    ),
    _Patch(
        _When.DEVICE,
        inner_views._copy_inner_views,
        reason="Inside a kernel, a view of a slice holds other elements.",
        upstream=f"{_XLA}/csrc/aten_xla_type.cpp",
        until="torch_xla takes these views as it does without functionalization.",
    ),
    _Patch(
        _When.DEVICE,
        operators._mend,
        reason="Some operators give another result than on the CPU. The table says which.",
        upstream=f"{_XLA}/csrc/aten_xla_type.cpp",
        until="No row is left.",
    ),
    _Patch(
        _When.DEVICE,
        methods._copy_strided_views,
        reason="Every XLA tensor counts as contiguous, so a write to `x.t().contiguous()` would change `x`.",
        upstream=f"{_XLA}/csrc/tensor_impl.cpp",
        until="XLA's views have strides.",
    ),
    _Patch(
        _When.DEVICE,
        methods._pool_dilated_windows,
        reason="The gradient of max pooling ignores the dilation.",
        upstream=f"{_XLA}/csrc/aten_autograd_ops.cpp",
        until="Its backward returns the gradient that it has computed on the host.",
    ),
    _Patch(
        _When.DEVICE,
        methods._unroll_what_scan_refuses,
        reason="torch_xla's own `nn.GRU` refuses a `PackedSequence`, and a tensor on the host.",
        upstream=f"{_XLA}/experimental/gru.py",
        until="It leaves them to PyTorch's.",
    ),
    _Patch(
        _When.DEVICE,
        sparse_adam._step_on_used_rows,
        reason="`SparseAdam` takes only sparse gradients, and XLA has none.",
        upstream=f"{_TORCH}/optim/sparse_adam.py",
        until="XLA has sparse tensors.",
    ),
    _Patch(
        _When.DEVICE,
        habits._seed_with_torch,
        reason="`torch.manual_seed` seeds every kind of device but XLA's.",
        upstream=f"{_TORCH}/random.py",
        until="It seeds XLA's too.",
    ),
    _Patch(
        _When.DEVICE,
        device_stream._keep_stream_across_graphs,
        reason="The end of each graph reseeds the device, so a checkpoint or a read would change later dropout masks.",
        upstream="https://github.com/pytorch/pytorch/blob/v2.9.0/torch/csrc/lazy/core/lazy_graph_executor.cpp",
        until="A graph goes on from the seed that the last one has reached.",
    ),
    _Patch(
        _When.DEVICE,
        habits._make_generators_on_host,
        reason="`torch.Generator(device)` raises.",
        upstream=f"{_XLA}/csrc/xla_generator.cpp",
        until="torch_xla registers its generator.",
    ),
    _Patch(
        _When.DEVICE,
        habits._infer_without_gradients,
        reason="In inference mode, a view of an XLA tensor raises. Lightning avoids the mode, but libraries don't.",
        upstream=f"{_XLA}/csrc/tensor_impl.cpp",
        until="torch_xla runs in inference mode.",
    ),
    _Patch(
        _When.DEVICE,
        host_metrics._compute_metrics_on_host,
        reason="A torchmetric's `compute` branches on its data, which on the device costs many reads and graphs.",
        upstream="https://github.com/Lightning-AI/torchmetrics/issues/1466",
        until="torchmetrics can be told to compute on the host.",
    ),
    _Patch(
        _When.DEVICE,
        hub_kernels._fall_back_from_hub_kernels,
        reason="A pretrained model of transformers raises in `train()`, for a device that `kernels` does not know.",
        upstream="https://github.com/huggingface/kernels",
        until="`kernels` accepts or ignores XLA.",
    ),
    _Patch(
        _When.DEVICE,
        jax_lookup._look_for_jax_once,
        reason="torch_xla's loader tries to import JAX for every batch, and a failed import is slow.",
        upstream=f"{_XLA}/debug/profiler.py",
        until="torch_xla remembers the outcome.",
    ),
    _Patch(
        _When.DEVICE,
        recomputation._support_activation_checkpointing,
        reason="`torch.utils.checkpoint` raises without `torch.xla`, and XLA would merge the recomputation away.",
        upstream="https://github.com/pytorch/xla/issues/5766",
        until="PyTorch's own function replays dropout on XLA, and sets a barrier.",
    ),
    _Patch(
        _When.DEVICE,
        cached_precision._follow_precision,
        reason="A graph's key leaves out the precision of its products, so a later run would load one with another.",
        upstream=f"{_XLA}/csrc/xla_graph_executor.cpp",
        until="The precision is part of the key.",
    ),
    _Patch(
        _When.DEVICE,
        compilation._bypass_torch_compile,
        reason="Inductor has no code for TPUs, and TorchDynamo can't serve two ranks of a process.",
        upstream=f"{_TORCH}/_dynamo/eval_frame.py",
        until="`torch.compile` picks a backend by the device.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        gather_by_sum._place_by_data,
        reason="`xm.all_gather` pads by the rank's number, so each rank runs another graph around the collective.",
        upstream=f"{_XLA}/core/xla_model.py",
        until="It takes the rank as data, as `collective_broadcast` does.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        alike_graphs._watch_collectives,
        reason="A collective runs in one graph with all that is pending, which may differ between the ranks.",
        upstream="https://github.com/huggingface/accelerate/issues/2247",
        until="torch_xla keeps such work apart, as TorchTPU does.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        all_reduce._guard_all_reduce,
        reason="The TPU compiler aborts on complex sums, and refuses a graph with pinned and unpinned all-reduces."
        " A script's own collective must also be noticed, since it would hang in a step that only some ranks run.",
        upstream=f"{_XLA}/core/xla_model.py",
        until="The compiler accepts both.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        own_collectives._show_world_of_one,
        reason="Once evaluation has given a rank the rows of all, a script's own collective would count them again.",
        upstream=f"{_XLA}/core/xla_model.py",
        until="These functions go through the default group of `torch.distributed`.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        _redirect_distributed,
        reason="`torch.distributed` has one default group for a process, and scripts make and destroy their own.",
        upstream=f"{_TORCH}/distributed/distributed_c10d.py",
        until="torch_xla's own group serves CPU tensors, two ranks of a process and a loader's workers.",
    ),
    _Patch(
        _When.SEVERAL_CORES,
        metrics._sync_in_one_collective,
        reason="torchmetrics takes several collectives for each state, and fails where a rank has no data.",
        upstream="https://github.com/Lightning-AI/torchmetrics/blob/master/src/torchmetrics/metric.py",
        until="torchmetrics syncs a metric at once, and takes empty states.",
    ),
    _Patch(
        _When.SHARDING,
        grouped_convolutions._split_by_rows,
        reason="A grouped convolution that is split along its channels gives wrong numbers, or aborts.",
        upstream="https://github.com/openxla/xla/blob/main/xla/service/spmd/convolution_handler.cc",
        until="The partitioner splits it rightly.",
    ),
    _Patch(
        _When.RECORDING,
        trip_kernels._register_kernels,
        reason="torch_xla's counters can't name the line or the rank of a read or a fallback.",
        upstream=f"{_XLA}/debug/metrics.py",
        until="torch_xla has a hook for them.",
    ),
)
