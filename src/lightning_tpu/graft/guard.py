"""Stops a Trainer or Fabric that would use a TPU without all of its fixes, or miss the host's chips."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.chips import RuntimeProblem, chips_on_bus, usable_chips
from lightning_tpu.supported import NEWEST_LIGHTNING, OLDEST_LIGHTNING

_ACCELERATORS = ("XLAAccelerator", "TorchTPUAccelerator")


def describe_unsupported(distribution: str, off: list[str]) -> str:
    name, listing = distribution.replace("_", "-"), "".join(f"\n  {line}" for line in off)
    version = getattr(sys.modules.get(distribution), "__version__", "")
    return (
        f"lightning-tpu does not support this {name} {version}, so these fixes are off:{listing}\nRun"
        f" `pip install '{name}>={OLDEST_LIGHTNING},<={NEWEST_LIGHTNING}'`, or upgrade lightning-tpu."
    )


def guard(classes: list[Any], unsupported: str | None) -> None:
    """Leaves the classes as they are on a supported Lightning, unless the host has chips."""
    if unsupported or chips_on_bus():
        for cls in classes:
            cls.__init__ = _guarded(cls.__init__, unsupported)


def _guarded(initialize: Callable[..., None], unsupported: str | None) -> Callable[..., None]:
    @functools.wraps(initialize)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> None:
        if (accelerator := kwargs.get("accelerator", "auto")) in ("auto", "tpu"):
            _check_runtime(accelerator, unsupported)
        initialize(self, *args, **kwargs)
        if unsupported and any(cls.__name__ in _ACCELERATORS for cls in type(self.accelerator).__mro__):
            if len(getattr(self.strategy, "parallel_devices", None) or ()) > 1:
                raise RuntimeError(f"{unsupported} Until then, only `devices=1` runs, or LIGHTNING_TPU=0 with no fix.")
            warnings.warn(unsupported, stacklevel=2)

    return guarded


def _check_runtime(accelerator: str, unsupported: str | None) -> None:
    try:
        chips = usable_chips() if chips_on_bus() or installed_backend() == TORCHTPU else 0
    except RuntimeProblem as problem:
        if accelerator == "tpu":
            raise
        warnings.warn(f"{problem}\nSo `accelerator='auto'` leaves this host's TPU unused.", stacklevel=3)
    else:
        if unsupported and chips and installed_backend() == TORCHTPU:  # which Lightning itself doesn't know
            raise RuntimeError(f"{unsupported} Until then, only `accelerator='cpu'` runs.")
