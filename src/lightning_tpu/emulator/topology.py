"""The shape of an emulated slice, and how its ranks are numbered."""

import re
from dataclasses import dataclass

from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.targets import Target

_SHAPE = re.compile(r"(?:([1-9]\d*)x)?([1-9]\d*)x([1-9]\d*)")
MAX_RANKS = 256  # each takes a thread or a process of this machine


@dataclass(frozen=True)
class Topology:
    """Each of ``hosts`` runs ``processes`` processes, and each of those one rank on each of ``threads`` threads."""

    name: str
    hosts: int
    processes: int
    threads: int
    permute_ranks: bool = False

    @classmethod
    def parse(cls, name: str, permute_ranks: bool = False) -> "Topology":
        if match := _SHAPE.fullmatch(name):
            hosts, processes, threads = (int(number) for number in match.groups("1"))
        else:
            try:
                target = Target.parse(name)
            except ValueError as error:
                raise ValueError(
                    f"{error} Or give PxT for P processes of T threads (such as 2x2), or HxPxT for H such hosts."
                ) from None
            name, processes, threads = target.name, target.local_chips, target.devices_per_chip
            hosts = target.chips // processes
        if hosts * processes * threads > MAX_RANKS:
            raise ValueError(f"The topology {name} has too many ranks. The emulator runs at most {MAX_RANKS}.")
        return cls(name, hosts, processes, threads, permute_ranks)

    def for_installed_backend(self) -> "Topology":
        """For a test's topology. TorchTPU has one rank to a process, and numbers them in order."""
        if installed_backend() != TORCHTPU:
            return self
        return Topology.parse(f"{self.hosts}x{self.local_size}x1")

    @property
    def local_size(self) -> int:
        return self.processes * self.threads

    @property
    def world_size(self) -> int:
        return self.hosts * self.local_size

    @property
    def accelerator_type(self) -> str:
        """The name under which torch_xla knows a TPU with as many threads per process."""
        if _SHAPE.fullmatch(self.name):
            return "v3-8" if self.threads > 1 else "v4-8"
        return Target.parse(self.name).accelerator_type

    def global_rank(self, host: int, process: int, thread: int) -> int:
        position = (host * self.processes + process) * self.threads + thread
        # Reversed, rank 0 is the last thread of the last process of the last host
        return self.world_size - 1 - position if self.permute_ranks else position
