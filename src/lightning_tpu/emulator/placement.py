"""What torch_xla asks a TPU about its slice, and what libtpu demands of the variables that it then sets."""

import os

from torch_xla._internal import tpu

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.environment import Settings


def describe_slice(settings: Settings) -> None:
    """Answers as the metadata server does, unless the environment has presets, as on Kaggle and Kubernetes."""
    topology = settings.topology
    served = {
        "ACCELERATOR_TYPE": topology.accelerator_type,
        "WORKER_ID": str(settings.host),
        "TPU_PROCESS_BOUNDS": f"1,1,{topology.hosts}",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": f"{topology.processes},1,1",
    }
    addresses = [f"127.0.0.{host + 1}" for host in range(topology.hosts)] if topology.hosts > 1 else ["localhost"]

    def description() -> dict[str, str]:
        presets = tpu.build_tpu_env_from_vars() if "TPU_WORKER_ID" in os.environ else {}
        return {**served, **{name: value for name, value in presets.items() if value}}

    tpu.get_tpu_env = description
    tpu.get_worker_ips = lambda: os.environ.get("TPU_WORKER_HOSTNAMES", ",".join(addresses)).split(",")


def place_process(local_rank: int, local_size: int) -> list[int]:
    """Runs torch_xla's own set-up, which keeps any variable that is preset. Returns the chips of this process."""
    tpu.configure_topology(local_rank, local_size)
    addresses, expected = os.environ["TPU_PROCESS_ADDRESSES"].split(","), tpu.num_tpu_workers() * local_size
    if len(addresses) != expected:
        raise EmulatorError(f"Expected {expected} worker addresses in TPU_PROCESS_ADDRESSES, got {len(addresses)}.")
    task, port = tpu.task_id(), os.environ["TPU_PROCESS_PORT"]
    if task >= expected or task % local_size != local_rank or not addresses[task].endswith(f":{port}"):
        raise EmulatorError(
            f"Process {local_rank} has CLOUD_TPU_TASK_ID={task} and TPU_PROCESS_PORT={port}, which are not its place"
            f" in {','.join(addresses)}. Unset both, and torch_xla sets them for each process."
        )
    return [int(chip) for chip in os.environ["TPU_VISIBLE_CHIPS"].split(",")]
