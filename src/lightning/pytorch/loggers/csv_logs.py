import os
import tempfile
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning.pytorch.loggers import csv_logs as upstream
from lightning_tpu.graft import Amend


class ExperimentWriter(upstream.ExperimentWriter, metaclass=Amend):
    def log_hparams(self, params: dict[str, Any]) -> None:
        self.hparams.update(params)
        # Every stage writes the file again, so a kill must not catch it half written
        with tempfile.TemporaryDirectory() as folder:
            draft = os.path.join(folder, self.NAME_HPARAMS_FILE)
            upstream.save_hparams_to_yaml(draft, self.hparams)
            with _open_atomically(os.path.join(self.log_dir, self.NAME_HPARAMS_FILE)) as file:
                file.write(Path(draft).read_bytes())
