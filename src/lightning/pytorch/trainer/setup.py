import lightning.pytorch as pl
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.trainer import setup as upstream
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from lightning_tpu.graft import original


def _log_device_info(trainer: "pl.Trainer") -> None:
    if isinstance(trainer.accelerator, TorchTPUAccelerator):
        rank_zero_info(f"TPU available: True, using: {trainer.num_devices} TPU cores through TorchTPU")
        return

    original(upstream._log_device_info)(trainer)
