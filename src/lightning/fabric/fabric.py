from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Optional, Union

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from lightning.fabric import fabric as upstream
from lightning.fabric.strategies.launchers.launcher import _Launcher
from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.utilities.apply_func import convert_to_tensors
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.fabric.utilities.sharing.choice import _share
from lightning.fabric.utilities.sharing.loader import _Way
from lightning.fabric.utilities.sharing.steps import _gather_uneven
from lightning.fabric.utilities.types import ReduceOp
from lightning.fabric.wrappers import _FabricModule
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def launch(self, function: Callable[["Fabric"], Any] = upstream._do_nothing, *args: Any, **kwargs: Any) -> Any:
        launcher = self._strategy.launcher
        is_script = function is upstream._do_nothing and not upstream._is_using_cli()
        if is_script and isinstance(launcher, _Launcher) and launcher._start_script_ranks():
            return self._wrap_and_launch(function, self)
        return original(Fabric.launch)(self, function, *args, **kwargs)

    def _setup_dataloader(
        self, dataloader: DataLoader, use_distributed_sampler: bool = True, move_to_device: bool = True
    ) -> DataLoader:
        shared = None
        if (ranks := _ranks_of(self._strategy)) is not None:
            is_sharded = self._strategy._sharded_streams
            if is_sharded is None and not use_distributed_sampler:  # one rank alone may then read it
                is_sharded = True
            shared = _share(dataloader, ranks, _Way.EVEN, use_distributed_sampler, is_sharded)
            dataloader, use_distributed_sampler = shared, False  # type: ignore[assignment]
        wrapper = original(Fabric._setup_dataloader)(self, dataloader, use_distributed_sampler, move_to_device)
        if shared is not None:
            vars(wrapper).update(_shared=shared, _strategy=self._strategy)
        processed = wrapper._dataloader  # type: ignore[attr-defined]
        if hasattr(processed, "_moves_tensors"):  # the strategy's own loader does the transfer
            processed._moves_tensors = move_to_device
        self._strategy._step_watch.watch_loader(wrapper)
        return wrapper

    def _validate_setup_optimizers(self, optimizers: Sequence[Optimizer]) -> None:
        if self._strategy._takes_optimizers_any_time is True:
            if not optimizers:
                raise ValueError("`setup_optimizers` requires at least one optimizer, and got none.")
            self._validate_setup(Module(), optimizers)
            return
        original(Fabric._validate_setup_optimizers)(self, optimizers)

    def no_backward_sync(self, module: _FabricModule, enabled: bool = True) -> AbstractContextManager:
        control = self._strategy._backward_sync_control
        if isinstance(control, _BackwardSyncControl) and isinstance(module, _FabricModule):
            return control.no_backward_sync(upstream._unwrap_compiled(module._forward_module)[0], enabled)
        return original(Fabric.no_backward_sync)(self, module, enabled)

    def all_gather(
        self, data: Union[Tensor, dict, list, tuple], group: Optional[Any] = None, sync_grads: bool = False
    ) -> Union[Tensor, dict, list, tuple]:
        if self._strategy._has_uneven_shares is True and not sync_grads:
            gather = partial(self._strategy.all_gather, group=group)
            tensors = convert_to_tensors(data, self.device)
            return apply_to_collection(tensors, Tensor, _gather_uneven, self._strategy._ranks, gather)
        return original(Fabric.all_gather)(self, data, group, sync_grads)

    def all_reduce(
        self,
        data: Union[Tensor, dict, list, tuple],
        group: Optional[Any] = None,
        reduce_op: Optional[Union[ReduceOp, str]] = "mean",
    ) -> Union[Tensor, dict, list, tuple]:
        control = self._strategy._graph_control
        if control.runs_lazily is True and not isinstance(data, Tensor):
            self._validate_launched()
            # A number that became a constant would make the graph differ between the ranks
            data = apply_to_collection(data, (int, float), lambda it: control.send([torch.tensor(it)], self.device)[0])
            collection, tensors = convert_to_tensors(data, self.device), []  # type: ignore[var-annotated]
            apply_to_collection(collection, Tensor, lambda tensor: tensors.append(tensor))
            reduce = partial(Fabric.all_reduce, self, group=group, reduce_op=reduce_op)
            results = iter(control.reduce_together(tensors, reduce))
            control.start_collectives()
            return apply_to_collection(collection, Tensor, lambda _: next(results))
        return original(Fabric.all_reduce)(self, data, group, reduce_op)
