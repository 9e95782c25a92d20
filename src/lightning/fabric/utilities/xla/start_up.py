"""Starts the runtime in a process that is one of several on its host."""

import signal
import threading
from collections.abc import Callable
from typing import Optional

from lightning.fabric.utilities.xla.persistent_cache import _use_cache_folder
from lightning.fabric.utilities.xla.presets import kaggle, kubernetes

_host_index: Optional[int] = None


def _drop_presets() -> None:
    """They describe one process with all of a host's chips. torch_xla would keep them for each process of a chip."""
    kaggle._drop_presets()
    kubernetes._drop_presets()


def _noted_host_index() -> Optional[int]:
    return _host_index


def _start_runtime(local_rank: int, local_size: int, initialize: Callable[[int, int], None]) -> None:
    """``initialize`` is torch_xla's ``initialize_multiprocess``."""
    global _host_index

    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    # Where the host's index comes from the environment, torch_xla is about to overwrite it with the process's
    _host_index = xr.host_index()
    handler = signal.getsignal(signal.SIGTERM)
    initialize(local_rank, local_size)
    # libtpu installs a handler of its own, which ends the process
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    _require_all_cores(min(xr.local_device_count(), xr.global_device_count()), "rank")
    for device in xm.get_xla_supported_devices():  # this table has no lock, so it is filled before any thread starts
        torch_xla._XLAC._set_all_reduce_token(device, None)
    _use_cache_folder()


def _require_all_cores(count: int, noun: str) -> None:
    """The ranks that have started would wait for the others for ever, or train without the TPU."""
    import torch_xla.runtime as xr
    from torch_xla._internal import tpu

    if not (chips := tpu.num_available_chips()) or count >= tpu.num_available_devices():
        return
    if xr.device_type() == "TPU":
        cause = "Unset the variables that hide the others, such as `TPU_VISIBLE_CHIPS` and `TPU_PROCESS_BOUNDS`"
    else:
        cause = (
            f"It runs on the {xr.device_type()}, as torch_xla does when libtpu is missing or `PJRT_DEVICE` says so. Run"
            " `pip install 'torch-xla[tpu]'` or unset that variable"
        )
    raise RuntimeError(
        f"The runtime has started {count} {noun}{'' if count == 1 else 's'} for {chips} chips. {cause}, or pass"
        " `devices=1`."
    )
