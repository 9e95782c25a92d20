"""Each section that torch_xla marks for its profiler tries to import JAX, and its loader marks several for a batch."""

import functools


def _look_for_jax_once() -> None:
    import torch_xla.debug.profiler as profiler

    if hasattr(profiler, "maybe_get_jax"):
        profiler.maybe_get_jax = functools.cache(profiler.maybe_get_jax)
