"""The patches of other libraries that both runtimes need.

``operators.py`` and ``sparse_adam.py`` are applied from each runtime's list, since they have a place in its order.

``group_of_one.py`` is not applied from here, since it does not last: it replaces the default group of
``torch.distributed`` within a block. It can go when torch lets a block choose its default group.

"""

from enum import Enum, auto

from lightning.fabric.utilities.patches import batch_norms, generators, loader_workers
from lightning.fabric.utilities.patching import _Patch, _Patches


class _When(Enum):
    DEVICE = auto()  # once a TPU is used
    RANKS = auto()  # in a rank, while no other thread of its process draws a random number
    COLLECTIVES = auto()  # once a runtime can gather


_PATCHES = _Patches(
    _Patch(
        _When.DEVICE,
        loader_workers._delay_sigterm,
        reason="A loader's worker that ends on SIGTERM makes its rank fail, before that has saved a checkpoint.",
        upstream="https://github.com/pytorch/pytorch/blob/v2.9.0/torch/csrc/DataLoader.cpp",
        until="A worker leaves it to its parent when to end.",
    ),
    _Patch(
        _When.RANKS,
        generators._redirect_generators,
        reason="A process has one generator for each library, which datasets, steps and two ranks would share.",
        upstream="https://github.com/pytorch/pytorch/blob/v2.9.0/torch/random.py",
        until="Never: ranks must agree on some draws, and differ in others.",
    ),
    _Patch(
        _When.COLLECTIVES,
        batch_norms._sync_layers_that_ask,
        reason="`SyncBatchNorm` shares its statistics only on GPUs. `sync_batchnorm=True` patches its layers likewise.",
        upstream="https://github.com/pytorch/pytorch/blob/v2.9.0/torch/nn/modules/batchnorm.py",
        until="PyTorch syncs on any device, and its conversion keeps a subclass.",
    ),
)
