from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Optional

import torch
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.accelerators.xla import XLAAccelerator
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.strategies.launchers.xla_spmd import _SPMDLauncher
from lightning.fabric.strategies.single_xla import SingleDeviceXLAStrategy
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.init import _EmptyInit
from lightning.fabric.utilities.xla.spmd import _Layout, _materialize, _use_spmd


class _Sharding:
    """What the Trainer's and Fabric's strategies have in common."""

    _launcher_class: type
    # The connector sets these
    parallel_devices: Optional[list[torch.device]] = None
    num_nodes = _num_nodes = 1

    def __init__(
        self,
        tensor_parallel_size: int = 1,
        tensor_parallel_rules: Optional[dict[str, int]] = None,
        state_dict_type: Literal["full", "sharded"] = "full",
        **kwargs: Any,
    ) -> None:
        if hasattr(torch, "tpu"):
            raise ValueError("This strategy is for torch_xla. On TorchTPU, use `ModelParallelStrategy`.")
        if state_dict_type not in ("full", "sharded"):
            raise ValueError(f"`state_dict_type` is 'full' or 'sharded'. Got {state_dict_type!r}.")
        sharded = {"checkpoint_io": XLACheckpointIO(sharded=True)} if state_dict_type == "sharded" else {}  # type: ignore[call-arg]
        super().__init__(device=0, **sharded, **kwargs)  # type: ignore[call-arg]
        self._layout = _Layout(tensor_parallel_size, tensor_parallel_rules)

    def _configure_launcher(self) -> None:
        from torch_xla._internal.tpu import num_tpu_workers

        chips, ways = XLAAccelerator.auto_device_count(), self._layout.tensor_size
        if not isinstance(self.accelerator, XLAAccelerator) or len(self.parallel_devices or ()) != chips:
            raise ValueError("`xla_spmd` uses all chips of a TPU. Pass `accelerator='tpu'` and `devices='auto'`.")
        if max(self.num_nodes, self._num_nodes, num_tpu_workers()) > 1:
            raise ValueError("`xla_spmd` shards over one host, not a pod. Use one host, or `strategy='xla'`.")
        if chips % ways:
            raise ValueError(f"`tensor_parallel_size={ways}` doesn't fit {chips} chips. Choose a divisor of {chips}.")
        self._layout.data_size = chips // ways
        self._launcher = self._launcher_class(self)

    def optimizer_step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        self._layout.optimizers.add(optimizer)
        with optimizer.register_step_post_hook(self._layout.restore):  # the step's graph starts right after it
            return super().optimizer_step(optimizer, *args, **kwargs)  # type: ignore[misc]

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        result = super().backward(*args, **kwargs)  # type: ignore[misc]
        self._layout.restore()
        return result

    @classmethod
    def register_strategies(cls, strategy_registry: Any) -> None:
        strategy_registry.register("xla_spmd", cls, description="Shards a model over the chips of a TPU host")


class XLASPMDStrategy(_Sharding, SingleDeviceXLAStrategy):
    """Shards parameters, gradients and optimizer state over a TPU host's chips. The script sees one device.

    Args:
        tensor_parallel_size: How many chips share the work of one layer. The others share the batch.
        tensor_parallel_rules: The dimension that those split, by a parameter's name or its ending, with ``*`` allowed.
        state_dict_type: Whether a checkpoint is one ordinary file, or a folder of shards.

    """

    _launcher_class = _SPMDLauncher

    @property
    @override
    def root_device(self) -> torch.device:
        _use_spmd()
        return super().root_device

    @contextmanager
    @override
    def module_init_context(self, empty_init: Optional[bool] = None) -> Iterator[None]:
        with _EmptyInit(bool(empty_init)), self.precision.module_init_context():  # on the host
            yield

    @override
    def module_to_device(self, module: Module) -> None:
        device = self.root_device
        self._layout.place(module)
        module.to(device)

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        self._layout.optimizers.add(optimizer)
        return optimizer

    @override
    def process_dataloader(self, dataloader: Any) -> Any:
        return _SplitBatches(super().process_dataloader(dataloader), self)

    @override
    def optimizer_step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, *args, **kwargs)
        _exit_if_asked()
        return result

    @override
    def load_module_state_dict(self, module: Module, state_dict: dict[str, Any], strict: bool = True) -> None:
        _materialize(module)
        for name, weight in module.named_parameters(remove_duplicate=False):  # or a copy would go whole to each chip
            if weight in self._layout.specs and getattr(state_dict.get(name), "shape", None) == weight.shape:
                state_dict[name] = self._layout.mark(state_dict[name].to(weight), self._layout.specs[weight])
        super().load_module_state_dict(module, state_dict, strict)

    @override
    def load_checkpoint(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        remainder = super().load_checkpoint(*args, **kwargs)
        self._layout.restore()
        return remainder


class _SplitBatches:
    _moves_tensors = True

    def __init__(self, loader: Any, strategy: XLASPMDStrategy) -> None:
        vars(self).update(vars(loader), _whole=loader, _strategy=strategy)

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._whole:
            moved = move_data_to_device(batch, self._strategy.root_device) if self._moves_tensors else batch
            yield self._strategy._layout.split_rows(moved)
