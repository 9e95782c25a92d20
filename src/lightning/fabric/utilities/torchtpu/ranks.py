"""TorchTPU's part of what loops and loaders need of several ranks."""

from contextlib import AbstractContextManager
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.ranks import _TPURanks
from lightning.fabric.utilities.patches.group_of_one import _with_default_group
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.patches.index import _PATCHES, _When


class _TorchTPUWorld(_TPURanks):
    @override
    def try_gather(self, value: Any, name: str) -> Optional[list[Any]]:
        return self.gather(value, name)  # objects go through the hosts

    @override
    def _gather_bytes(self, data: bytes, name: str) -> list[bytes]:
        return _gather_objects(data, name) or []

    @override
    def _in_default_group(self, group: Any) -> AbstractContextManager:
        return _with_default_group(group)


def _join_world(strategy: Any, tensor_parallel_size: int = 1) -> None:
    _PATCHES.apply(_When.RANKS)
    strategy._ranks = _TorchTPUWorld(strategy, tensor_parallel_size) if strategy.world_size > 1 else None
