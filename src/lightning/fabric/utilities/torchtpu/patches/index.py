"""The patches of other libraries for TorchTPU, in their order. A machine without its chips gets none."""

from enum import Enum, auto

from lightning.fabric.utilities.patches import sparse_adam
from lightning.fabric.utilities.patching import _Patch, _Patches
from lightning.fabric.utilities.torchtpu.patches import compilation, fusing, gaps, groups, layers, operators, seeds

_TORCHTPU = "https://github.com/google-pytorch/torch_tpu"


class _When(Enum):
    IMPORT = auto()  # when Lightning is imported
    STRATEGY = auto()  # when a Trainer or Fabric has chosen TorchTPU
    RANKS = auto()  # once the ranks have a process group


_PATCHES = _Patches(
    _Patch(
        _When.IMPORT,
        seeds._device_seeds.put_off_seeding,
        reason="Seeding starts the runtime, after which no rank can be launched.",
        upstream=_TORCHTPU,
        until="TorchTPU keeps a seed until the chip is used, as CUDA does.",
    ),
    _Patch(
        _When.STRATEGY,
        layers._note_initialized,
        reason="Activation checkpointing would skip the chip's generator, and recompute with another dropout mask.",
        upstream="https://github.com/pytorch/pytorch/blob/main/torch/utils/checkpoint.py",
        until="`torch.tpu` sets `_initialized` itself.",
    ),
    _Patch(
        _When.STRATEGY,
        gaps._fill_gaps,
        reason="Over 200 operators have no kernel, among them those of ordinary layers and losses.",
        upstream=_TORCHTPU,
        until="TorchTPU has them. Each that it gains is left to it.",
    ),
    _Patch(
        _When.STRATEGY,
        operators._mend,
        reason="Some operators give another result than on the CPU. The table says which.",
        upstream=_TORCHTPU,
        until="No row is left.",
    ),
    _Patch(
        _When.STRATEGY,
        sparse_adam._step_on_used_rows,
        reason="`SparseAdam` takes only sparse gradients, and TorchTPU lacks the operators for them.",
        upstream="https://github.com/pytorch/pytorch/blob/main/torch/optim/sparse_adam.py",
        until="TorchTPU has `sparse_mask`.",
    ),
    _Patch(
        _When.STRATEGY,
        fusing._fuse,
        reason="Each operation would be a program of its own, which leaves the compiler nothing to fuse.",
        upstream=_TORCHTPU,
        until="`DEFER_AND_FUSE` is TorchTPU's default.",
    ),
    _Patch(
        _When.STRATEGY,
        fusing._split_steps,
        reason="Left to itself, the runtime ends a program at each value that a backward or an update needs.",
        upstream=_TORCHTPU,
        until="TorchTPU runs a whole step as a few programs.",
    ),
    _Patch(
        _When.STRATEGY,
        fusing._start_collectives_at_once,
        reason="A collective is put off too, even past its `wait`, so a rank that alone reads the result would hang.",
        upstream=_TORCHTPU,
        until="TorchTPU starts a collective when it is called.",
    ),
    _Patch(
        _When.STRATEGY,
        compilation._accept_arguments_for_gpus,
        reason="`torch.compile` would raise on a `mode`, 'inductor', `dynamic=True` or an operator on the host.",
        upstream=_TORCHTPU,
        until="TorchTPU's backend takes them.",
    ),
    _Patch(
        _When.STRATEGY,
        compilation._leave_recurrent_layers_out,
        reason="A compiled `LSTM` gets no gradient, so it would silently stay untrained.",
        upstream=_TORCHTPU,
        until="The output of a compiled recurrent layer requires a gradient.",
    ),
    _Patch(
        _When.RANKS,
        groups._notice_collectives,
        reason="A script's own collective would hang in a step that only some ranks run.",
        upstream="https://github.com/pytorch/pytorch/blob/main/torch/distributed/distributed_c10d.py",
        until="`torch.distributed` has a hook for its calls.",
    ),
)
