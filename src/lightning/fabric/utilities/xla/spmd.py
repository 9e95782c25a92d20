"""Lays tensors out over a host's chips, which torch_xla's SPMD mode shows as one device."""

from fnmatch import fnmatchcase
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module

from lightning.fabric.utilities.init import _materialize_meta_tensors
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.taking_apart import _TakenApart
from lightning.fabric.utilities.xla.device import _is_runtime_running
from lightning.fabric.utilities.xla.mesh import _mesh
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.start_up import _require_all_cores

_LARGE = 2**20  # elements


def _use_spmd() -> None:
    import torch_xla.runtime as xr

    if not _is_runtime_running():
        xr.use_spmd()
        _require_all_cores(xr.global_runtime_device_count(), "device")  # which starts the runtime
    elif not xr.is_spmd():
        raise RuntimeError("This process has used the TPU without sharding. Restart it to use `xla_spmd`.")
    _PATCHES.apply(_When.SHARDING)


class _Layout:
    """A mesh of the axes "data" and "tensor", and for each parameter the axes that split each of its dimensions."""

    def __init__(self, tensor_size: int, rules: Optional[dict[str, int]]) -> None:
        self.data_size, self.tensor_size, self.rules = 1, tensor_size, dict(rules or {})
        if not all(type(number) is int for number in (tensor_size, *self.rules.values())) or tensor_size < 1:
            raise ValueError(f"Give a positive size, and a dimension for each name. Got {tensor_size!r} and {rules}.")
        if tensor_size > 1 and not rules:
            raise ValueError("Say what to split, as in `tensor_parallel_rules={'up.weight': 0, 'down.weight': 1}`.")
        self.specs: dict[Tensor, tuple] = {}
        self.optimizers: set[Any] = set()
        self._unused_rules = set(self.rules)

    def place(self, module: Module) -> None:
        """Under SPMD a moved tensor stays on the host until it is marked, and then only its shards are sent."""
        _materialize(module)
        wanted: dict[Tensor, int] = {}
        for name, weight in module.named_parameters(remove_duplicate=False):
            for rule, dimension in self.rules.items():
                if fnmatchcase(name, rule) or fnmatchcase(name, f"*.{rule}"):
                    self._unused_rules.discard(rule)
                    wanted.setdefault(weight, dimension)
        if self._unused_rules:
            example = next((name for name, _ in module.named_parameters()), None)
            raise ValueError(f"No parameter matches {sorted(self._unused_rules)}. Their names are like {example!r}.")
        for name, weight in module.named_parameters():
            self.specs[weight] = self._choose(name, weight.shape, wanted.get(weight))
        with _keep_parameters(module):
            module._apply(lambda tensor: tensor.to("xla:0"))
        self.restore()

    def _choose(self, name: str, shape: torch.Size, dimension: Optional[int]) -> tuple:
        spec: list[Any] = [None] * len(shape)
        choices = [(("data", "tensor"), self.data_size * self.tensor_size), ("data", self.data_size)]
        if dimension is not None:
            if not -len(shape) <= dimension < len(shape) or shape[dimension] % self.tensor_size:
                raise ValueError(
                    f"Dimension {dimension} of {name!r}, which is {list(shape)}, can't be split {self.tensor_size}"
                    " ways. Change its rule, or `tensor_parallel_size`."
                )
            spec[dimension], choices = "tensor", choices[1:]
        for axes, parts in choices:
            if free := [index for index, side in enumerate(shape) if spec[index] is None and side % parts == 0]:
                spec[max(free, key=shape.__getitem__)] = axes
                return tuple(spec)
        if shape.numel() >= _LARGE:
            rank_zero_warn(f"{name!r} can't be sharded {parts} ways. Pad a side of {list(shape)} to a multiple.")
        return tuple(spec)

    def restore(self, *_: Any) -> None:
        """Marks what has no sharding yet, or has lost it. Call it before a graph starts, or each chip gets all."""
        for weight, spec in self.specs.items():
            states = [each.state[weight] for each in self.optimizers if isinstance(each.state.get(weight), dict)]
            for tensor in (weight, weight.grad, *(value for state in states for value in state.values())):
                if isinstance(tensor, Tensor) and tensor.shape == weight.shape:
                    self.mark(tensor, spec)

    def split_rows(self, batch: Any) -> Any:
        _context.on_batch("Fetched a batch")
        for tensor in _TakenApart(batch, lambda part: issubclass(type(part), Tensor)).parts:
            # XLA can abort on uneven shards, so a short batch is split along its next dimension that divides
            if even := [index for index, side in enumerate(tensor.shape) if side % self.data_size == 0]:
                self.mark(tensor, tuple("data" if index == even[0] else None for index in range(tensor.ndim)))
        return batch

    def mark(self, tensor: Tensor, spec: tuple) -> Tensor:
        from torch_xla import _XLAC  # `mark_sharding` looks for JAX each time, which takes longer than a small step

        if tensor.is_xla and tensor.numel() and not _XLAC._get_xla_sharding_type(tensor):
            _XLAC._xla_mark_sharding(tensor, _mesh(self.data_size, self.tensor_size).get_op_sharding(spec))
        return tensor


def _materialize(module: Module) -> None:
    """Initializes on the host what is on the meta device. Ties hold, and other tensors keep their values."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(tensor.is_meta for tensor in tensors):
        values = {tensor: tensor.detach() for tensor in tensors if not tensor.is_meta}
        slots = [(each._buffers, *item) for each in module.modules() for item in each._buffers.items()]
        with _keep_parameters(module):
            _materialize_meta_tensors(module, "cpu")
        for tensor, value in values.items():
            tensor.data = value
        for buffers, name, buffer in slots:
            buffers[name] = buffer if buffer in values else buffers[name]
