"""The environment variables that turn a process, and all that it starts, into an emulated host."""

import json
import os
import uuid
from dataclasses import dataclass, field

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.emulator.torchtpu import environment as torchtpu

# Flags that the user has set win
_XLA_FLAGS = {
    "--xla_cpu_enable_fast_min_max": "false",  # which would let a maximum or a clamp drop a NaN
    "--xla_cpu_parallel_codegen_split_count": "1",  # or a few thousand graphs use up the process's memory maps
    # Compilation takes most of an emulated run
    "--xla_backend_optimization_level": "0",
    "--xla_llvm_disable_expensive_passes": "true",
}
_TORCH_XLA_FLAGS = {**_XLA_FLAGS, "--xla_cpu_use_fusion_emitters": "false"}  # which TorchTPU's newer XLA doesn't know


@dataclass(frozen=True)
class Settings:
    """What one host needs to know.

    Attributes:
        host: This host's index in the slice.
        slice_id: Shared by the hosts of a slice, which find each other through it.
        end_with_parent: Whether forked processes are killed when their parent ends, so that a job that would leave
            orphans on a TPU leaves none here.
        machine: Shared by the processes of a host, which compete for its chips.

    """

    topology: Topology
    host: int = 0
    slice_id: str = ""
    end_with_parent: bool = False
    machine: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            fields = json.loads(os.environ[EMULATE_VARIABLE])
            return cls(Topology.parse(fields.pop("topology"), fields.pop("permute_ranks")), **fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise EmulatorError(
                f"{EMULATE_VARIABLE}={os.environ.get(EMULATE_VARIABLE)} is not what `lightning-tpu emulate` sets. Unset"
                " it, and run `lightning-tpu emulate TOPOLOGY -- COMMAND`."
            ) from error

    def variables(self) -> dict[str, str]:
        topology = self.topology
        fields = {**vars(self), "topology": topology.name, "permute_ranks": topology.permute_ranks}
        flags = os.environ.get("XLA_FLAGS", "")
        defaults = _XLA_FLAGS if installed_backend() == TORCHTPU else _TORCH_XLA_FLAGS
        added = [f"{flag}={value}" for flag, value in defaults.items() if flag not in flags]
        common = {
            EMULATE_VARIABLE: json.dumps(fields),
            **offline_variables(topology.accelerator_type),
            "XLA_FLAGS": " ".join([*flags.split(), *added]),
        }
        if installed_backend() == TORCHTPU:
            return {**common, **torchtpu.variables(topology, self.host, self.slice_id)}
        # A blocked collective occupies a thread of both pools
        pool_size = str(2 * topology.threads + 2)
        return {
            **common,
            "CPU_NUM_DEVICES": str(topology.local_size),
            # The asynchronous client holds the GIL while it waits for a running graph, which a collective then needs.
            # `torch_xla.sync()` is asynchronous without it.
            "PJRT_CPU_ASYNC_CLIENT": "0",
            "XLA_THREAD_POOL_SIZE": pool_size,
            "PJRT_NPROC": pool_size,
            # The CPU client can store a graph but not load it, and would warn of each
            "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "2"),
        }


def offline_variables(accelerator_type: str = "v3-8") -> dict[str, str]:
    """Select the CPU runtime, and keep torch_xla from asking the cloud's metadata server which TPU this is."""
    return {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": accelerator_type}
