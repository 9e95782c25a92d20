"""Lets the end hooks join and read collected tensors from the copies that merging has left on the host.

On the device, ``torch.cat`` of a thousand tensors is a graph with a thousand inputs, which is slow to compile.

"""

from collections.abc import Callable, Iterable
from typing import Any, Optional

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_JOINS = frozenset((torch.cat, torch.concat, torch.concatenate, torch.stack, torch.hstack, torch.vstack))
_READS = frozenset((Tensor.cpu, Tensor.item, Tensor.tolist, Tensor.__float__, Tensor.__int__))
# Through these, a tensor can change while its version stays
_UNCOUNTED = frozenset((Tensor.data.__get__, Tensor.data.__set__))  # type: ignore[attr-defined]


class _HostCopies(TorchFunctionMode):
    def __init__(self, send: Callable[[list[Tensor], torch.device], list[Tensor]]) -> None:
        super().__init__()
        self._send = send
        self.copies = WeakIdKeyDictionary()  # by device tensor, its version and its copy

    def note(self, on_device: Iterable[Tensor], on_host: Iterable[Tensor]) -> None:
        for tensor, copy in zip(on_device, on_host):
            if type(tensor) is Tensor and not tensor.is_inference():  # which would have no version
                self.copies[tensor] = tensor._version, copy

    def _copy_of(self, tensor: Any) -> Optional[Tensor]:
        version, copy = self.copies.get(tensor, (None, None)) if type(tensor) is Tensor else (None, None)
        return copy if copy is not None and version == tensor._version and not tensor.requires_grad else None

    @torch.compiler.disable
    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _JOINS and args and "out" not in kwargs:
            copies = list(map(self._copy_of, args[0]))
            if copies and all(copy is not None for copy in copies):
                return self._send([function(copies, *args[1:], **kwargs)], args[0][0].device)[0]
        elif function in _READS and (copy := self._copy_of(args[0])) is not None:
            return function(copy.clone(), *args[1:], **kwargs)
        elif function in _UNCOUNTED:
            self.copies.pop(args[0], None)
        return function(*args, **kwargs)
