"""Makes a device's random numbers depend on what has been drawn, and not on where graphs have ended."""

from typing import Any


def _keep_stream_across_graphs() -> None:
    import torch_xla

    native = torch_xla._XLAC
    step_marker = native._xla_step_marker

    def end_graph(device: str, *args: Any, **kwargs: Any) -> None:
        state = native._xla_get_rng_seed(device)
        step_marker(device, *args, **kwargs)
        native._xla_set_rng_seed(state, device)

    native._xla_step_marker = end_graph
