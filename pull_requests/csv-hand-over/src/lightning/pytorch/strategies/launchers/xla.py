from typing import Any

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.loggers import CSVLogger
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning_tpu.graft import Amend


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    @override
    def get_extra_results(self, trainer: "pl.Trainer") -> dict[str, Any]:
        # With its writer, a later stage adds to the same file instead of opening another folder
        writers = {
            index: {"_version": logger.version, "_experiment": logger._experiment}
            for index, logger in enumerate(trainer.loggers)
            if isinstance(logger, CSVLogger) and logger._experiment is not None
        }
        folder = getattr(trainer.checkpoint_callback, "dirpath", None)
        return {**super().get_extra_results(trainer), "csv_writers": writers, "checkpoint_folder": folder}

    @override
    def update_main_process_results(self, trainer: "pl.Trainer", extra: dict[str, Any]) -> None:
        super().update_main_process_results(trainer, extra)
        for index, attributes in extra["csv_writers"].items():
            vars(trainer.loggers[index]).update(attributes)
        if extra["checkpoint_folder"] is not None:
            trainer.checkpoint_callback.dirpath = extra["checkpoint_folder"]  # type: ignore[union-attr]
