"""torch_xla's background loader, made to behave like the loader that it wraps."""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Optional

import torch

from lightning.fabric.utilities.rank_context import _context

_FORWARDED = ("dataset", "sampler", "batch_sampler", "batch_size", "worker_init_fn")
_NO_BATCH = object()  # stands for a batch that is `None`, which torch_xla would take for the end of the data


def _device_loader(loader: Any, device: torch.device) -> Any:
    """Wraps ``loader`` in a subclass of ``MpDeviceLoader``. One that the user has wrapped keeps its options."""
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    cls = _device_loader_class()
    if isinstance(loader, cls):
        return loader
    if type(loader) is MpDeviceLoader:
        return cls(loader._loader, loader._device, **loader._parallel_loader_kwargs)
    return loader if isinstance(loader, MpDeviceLoader) else cls(loader, device)


@functools.cache
def _device_loader_class() -> type:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader, ParallelLoader

    class _DeviceLoader(MpDeviceLoader):
        _closing: Optional[threading.Thread] = None

        def __iter__(self) -> Iterator:
            return self._in_background(self._loader)

        def _arrivals(self, pipeline: ParallelLoader) -> Iterator:
            return pipeline.per_device_loader(self._device)

        def _wait_for_last_pass(self) -> None:
            if self._closing is not None:  # it may still be reading, and the loader may have only one cursor
                self._closing.join()

        def _in_background(self, batches: Iterable) -> Iterator:
            self._wait_for_last_pass()
            source = _Source(batches)
            pipeline = ParallelLoader(source, [self._device], **self._parallel_loader_kwargs)
            try:
                for batch in self._arrivals(pipeline):
                    _context.on_batch("Fetched a batch")
                    yield None if batch is _NO_BATCH else batch
                if source.error is not None:
                    raise source.error
            finally:
                # Closing waits for the batch being read, which a stream may never deliver
                self._closing = threading.Thread(target=pipeline.close, daemon=True)
                self._closing.start()
                self._closing.join(1)

    for name in _FORWARDED:
        setattr(_DeviceLoader, name, _forwarded(name))
    return _DeviceLoader


def _forwarded(name: str) -> property:
    return property(lambda self: getattr(self._loader, name), lambda self, value: setattr(self._loader, name, value))


class _Source:
    """Keeps the error that ends an iteration, which torch_xla's reading thread would drop."""

    def __init__(self, loader: Iterable) -> None:
        self._loader = loader
        self.error: Optional[BaseException] = None

    def __iter__(self) -> Iterator:
        try:
            for batch in self._loader:
                yield _NO_BATCH if batch is None else batch
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
