"""Which buffers all ranks take from rank 0.

DDP sends them before a forward. Here they follow the backward, where they join the step's graph, and where all ranks
are sure to be: one of them can then evaluate alone.

"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase

from lightning.fabric.utilities.rank_context import _host


def _buffers_to_send(
    module: Module, device_type: str, statistics: bool, have_changed: Callable[[list[Tensor]], list[bool]]
) -> list[Tensor]:
    """Ranks that share a host send only what has changed, and skip a buffer whose shape differs, such as a cache.

    Args:
        module: Its ``_ddp_params_and_buffers_to_ignore`` names buffers that each rank keeps for itself.
        device_type: Buffers elsewhere are left alone.
        statistics: Whether to include those of normalization layers, which a forward in training does not read.
        have_changed: Tells which may have changed on this rank since they were last sent.

    """
    layers = [
        (prefix, layer)
        for prefix, layer in module.named_modules()
        if layer._buffers and (statistics or not isinstance(layer, _NormBase))
    ]
    if not layers:
        return []
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    found: dict[Tensor, tuple[int, Module, str]] = {}
    for prefix, layer in layers:
        for name, buffer in layer._buffers.items():
            path = f"{prefix}.{name}".lstrip(".")
            if buffer is not None and buffer.device.type == device_type and path not in ignored:
                found[buffer] = (hash((path, *buffer.shape)), layer, name)

    # Batch normalization changes its statistics without a trace
    changes = {
        key: has_changed or isinstance(layer, _NormBase)
        for (key, layer, _), has_changed in zip(found.values(), have_changed(list(found)))
    }
    if (ranks := _host.exchange(changes, "broadcast of buffers")) is None:
        return [buffer for buffer, (_, layer, name) in found.items() if name not in layer._non_persistent_buffers_set]
    shared = {key for key in changes if all(key in rank for rank in ranks) and any(rank[key] for rank in ranks)}
    return [buffer for buffer, (key, _, _) in found.items() if key in shared]
