"""The variables of an emulated host for TorchTPU, which must be set before it is imported."""

import importlib.util
import zlib
from pathlib import Path

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.topology import Topology

# A thread of the plugin that frees a buffer waits for the programs that still use it, and those need a thread too. With
# the plugin's own choice, one for each core, two can wait for ever. Many more would slow its matrix products.
_THREADS = 8


def plugin_path() -> str:
    spec = importlib.util.find_spec("xla_plugins") and importlib.util.find_spec("xla_plugins.xla_cpu_pjrt")
    if spec is None or not spec.submodule_search_locations:
        raise EmulatorError("On TorchTPU, the emulator needs `xla-cpu-pjrt`. Install the extra `[emulate]`.")
    return str(Path(spec.submodule_search_locations[0], "xla_cpu_pjrt.so"))


def variables(topology: Topology, host: int, slice_id: str) -> dict[str, str]:
    if topology.threads > 1:
        raise EmulatorError(
            f"TorchTPU has one rank to a process, and does not run on TPU v2 or v3. For {topology.name}, emulate v4-8,"
            " v5e-8 or Px1."
        )
    if topology.permute_ranks:
        raise EmulatorError("On TorchTPU the launcher numbers the ranks, so `--permute-ranks` has nothing to change.")
    found = {"TPU_LIBRARY_PATH": plugin_path(), "GLOO_SOCKET_IFNAME": "lo", "PJRT_NPROC": str(_THREADS)}
    found["TORCH_FR_BUFFER_SIZE"] = "0"  # torch 2.15 can't attach its flight recorder to a group in Python
    if topology.hosts > 1:
        found |= {
            "TPU_WORKER_HOSTNAMES": ",".join(["127.0.0.1"] * topology.hosts),
            "TPU_WORKER_ID": str(host),
            "TORCH_TPU_TOPOLOGY": f"{topology.processes},1,{topology.hosts}",
            "MASTER_PORT": str(20000 + zlib.crc32(slice_id.encode()) % 10000),  # below those that the system hands out
        }
    return found
