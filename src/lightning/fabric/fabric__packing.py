from functools import partial
from typing import Any, Optional, Union

from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from lightning.fabric import fabric as upstream
from lightning.fabric.utilities.apply_func import convert_to_tensors
from lightning.fabric.utilities.types import ReduceOp
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def all_reduce(
        self,
        data: Union[Tensor, dict, list, tuple],
        group: Optional[Any] = None,
        reduce_op: Optional[Union[ReduceOp, str]] = "mean",
    ) -> Union[Tensor, dict, list, tuple]:
        if self._strategy._packs_reductions is True and not isinstance(data, Tensor):
            self._validate_launched()
            collection, tensors = convert_to_tensors(data, self.device), []  # type: ignore[var-annotated]
            apply_to_collection(collection, Tensor, lambda tensor: tensors.append(tensor))
            reduce = partial(Fabric.all_reduce, self, group=group, reduce_op=reduce_op)
            results = iter(self._strategy._reduce_together(tensors, reduce))  # type: ignore[arg-type]
            return apply_to_collection(collection, Tensor, lambda _: next(results))

        return original(Fabric.all_reduce)(self, data, group, reduce_op)
