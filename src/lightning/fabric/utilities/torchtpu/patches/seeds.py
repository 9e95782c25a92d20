"""Puts off seeding the chip until it is used. TorchTPU starts its runtime to seed, and no rank can be launched then."""

from typing import Optional

from lightning.fabric.utilities.random_streams import _is_in_step
from lightning.fabric.utilities.torchtpu.runtime import _has_chips, _tpu

_RANK_STRIDE = 0x9E3779B97F4A7C15  # keeps the ranks of one seed apart from those of the next


class _DeviceSeeds:
    def __init__(self) -> None:
        self._waiting: Optional[int] = None
        self._is_in_use = False
        self._rank: Optional[int] = None

    def put_off_seeding(self) -> None:
        if _has_chips():
            self._seed_now, self._prepare = _tpu().manual_seed_all, _tpu()._lazy_init
            vars(_tpu()).update(manual_seed=self._seed, manual_seed_all=self._seed, _lazy_init=self._on_first_use)

    def enter_rank(self, rank: int, seed: int) -> None:
        """One device would draw other dropout masks and noise for every sample, so the ranks must too."""
        if self._rank is None:
            self._rank = rank
            self._on_first_use()
            self._seed(seed)

    def _seed(self, seed: int) -> None:
        self._waiting = None if self._is_in_use else seed
        if self._is_in_use:
            rank = 0 if _is_in_step() else self._rank or 0
            self._seed_now((seed + rank * _RANK_STRIDE) % 2**64)

    def _on_first_use(self) -> None:
        """PyTorch calls this before it puts the first tensor on the device."""
        self._prepare()
        self._is_in_use = True
        if self._waiting is not None:
            self._seed(self._waiting)


_device_seeds = _DeviceSeeds()
