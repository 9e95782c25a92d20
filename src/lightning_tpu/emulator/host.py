"""Makes torch_xla find an emulated host's chips, and number its devices as a TPU slice does."""

import concurrent.futures
import itertools
import os
import resource
import uuid
from pathlib import Path
from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch_xla._internal import pjrt, tpu
from torch_xla.experimental import plugins

from lightning_tpu.edits.fabric.utilities.xla.binary import _executor
from lightning_tpu.emulator import chips, collectives, custom_call, placement, primitives
from lightning_tpu.emulator.children import end_children_with_their_parents
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.interconnect import Link

_ADDRESS_VARIABLE = "LIGHTNING_TPU_INTERCONNECT"


def emulate_from_environment() -> None:
    """Turn this process into the host that ``lightning-tpu emulate`` described. The runtime must not have started."""
    settings = Settings.from_environment()
    topology = settings.topology
    load_symbols()
    plugin = _EmulatedPlugin(settings)
    plugins.using_dynamic_plugins = lambda: True
    plugins.default = lambda: plugin
    tpu.num_available_chips = lambda: topology.processes
    tpu.num_logical_cores_per_chip = lambda: topology.threads
    placement.describe_slice(settings)
    chips.open_on_first_use(settings.machine, topology.processes, topology.threads)
    torch_xla._XLAC._xla_memory_info = _memory_info
    pjrt.run_multiprocess = _forgetting_the_address(pjrt.run_multiprocess)
    collectives.install()
    os.register_at_fork(after_in_child=primitives.detach)
    if settings.end_with_parent:
        end_children_with_their_parents()


def load_symbols() -> None:
    """Takes a moment, so it is done ahead of any fork."""
    custom_call.entry_points()
    _executor()


class _EmulatedPlugin(plugins.DevicePlugin):
    """The steps that ``xmp.spawn`` leaves to a device's plugin."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._launches = itertools.count()

    def host_index(self) -> int:
        return tpu.worker_id()

    def physical_chip_count(self) -> int:
        # Asked once per launch, before its processes start. Hosts launch in step, so they arrive at the same address.
        slice_id = self._settings.slice_id or uuid.uuid4().hex
        os.environ[_ADDRESS_VARIABLE] = f"lightning-tpu-{slice_id}-{next(self._launches)}"
        return self._settings.topology.processes

    def configure_single_process(self) -> None:
        chips.open_chips(self._settings.machine, [0])

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        topology = self._settings.topology
        chips.open_chips(self._settings.machine, placement.place_process(local_rank, local_world_size))
        ranks = [topology.global_rank(self._settings.host, local_rank, thread) for thread in range(topology.threads)]
        os.environ["CPU_NUM_DEVICES"] = str(topology.threads)
        native = torch_xla._XLAC
        native._xla_get_device_ordinal = lambda device: ranks[torch.device(device).index]
        native._xla_get_default_device_ordinal = lambda: ranks[torch_xla.device().index]
        xr.global_device_count = lambda: topology.world_size

        # The processes of `torchrun` and the like have no launch in common, but a slice or a parent
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        shared = f"lightning-tpu-{self._settings.slice_id or os.getppid()}-script-{attempt}"
        address = os.environ.get(_ADDRESS_VARIABLE, shared)
        links = [Link(address, rank, topology.world_size) for rank in ranks]
        with concurrent.futures.ThreadPoolExecutor(len(links)) as pool:
            list(pool.map(Link.connect, links))
        primitives.attach(dict(enumerate(links)))
        for device in xm.get_xla_supported_devices():
            # torch_xla's table of tokens has no lock, so fill it before the threads start
            native._set_all_reduce_token(device, None)


def _forgetting_the_address(launch: Any) -> Any:
    """Lightning's own test suite fails a test that leaves a variable behind."""

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return launch(*args, **kwargs)
        finally:
            os.environ.pop(_ADDRESS_VARIABLE, None)

    return run


def _memory_info(_device: str) -> dict[str, int]:
    """The CPU runtime keeps no statistics, so these are the process's and the machine's."""
    if xr.is_spmd():
        raise RuntimeError("torch_xla has no memory statistics for the virtual device of SPMD mode.")
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "bytes_used": resident_pages * resource.getpagesize(),
        "bytes_limit": os.sysconf("SC_PHYS_PAGES") * resource.getpagesize(),
        "peak_bytes_used": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
