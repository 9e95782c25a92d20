"""Makes what scripts and libraries do on any other device work on torch_xla: seeding, generators and inference mode."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lightning.fabric.utilities.random_streams import _is_in_step
from lightning.fabric.utilities.xla.device import _device, _seed_xla_devices, _set_xla_rng_state, _xla_rng_state


def _seed_with_torch() -> None:
    """``torch.manual_seed`` ends in ``_seed_custom_device``, also where it was imported by name."""
    seed_others, fork_others = torch.random._seed_custom_device, torch.random.fork_rng

    @functools.wraps(seed_others)
    def seed_all(seed: int) -> None:
        seed_others(seed)
        if _device.is_stepping_thread:
            _seed_xla_devices(int(seed), is_alike=_is_in_step())

    @functools.wraps(fork_others)
    @contextmanager
    def fork_all(devices: Any = None, enabled: bool = True, *args: Any, **kwargs: Any) -> Iterator[None]:
        """Or a block that seeds in every step would give all steps one dropout mask."""
        state = _xla_rng_state() if enabled else None
        try:
            with fork_others(devices, enabled, *args, **kwargs):
                yield
        finally:
            _set_xla_rng_state(state)

    torch.random._seed_custom_device, torch.random.fork_rng = seed_all, fork_all


class _AsGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator) if cls is _Generator else super().__instancecheck__(instance)


class _Generator(torch._C.Generator, metaclass=_AsGenerator):
    """Given the host's generator, torch_xla draws on the host and moves the numbers."""

    def __new__(cls, device: Any = "cpu") -> Any:
        device = "cpu" if torch.device(device).type == "xla" else device
        return torch._C.Generator(device) if cls is _Generator else super().__new__(cls, device)  # type: ignore[call-arg]


def _make_generators_on_host() -> None:
    torch.Generator = _Generator  # type: ignore[misc,assignment]


def _infer_without_gradients() -> None:
    """Decorators that libraries have applied already still call this method of the class."""
    enter: Callable = torch.inference_mode.__enter__

    def __enter__(self: Any) -> None:
        if self.mode:
            self._inference_mode_context = torch.no_grad()
            self._inference_mode_context.__enter__()
        else:
            enter(self)

    torch.inference_mode.__enter__ = __enter__  # type: ignore[method-assign]
