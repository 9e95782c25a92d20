import os
import uuid
from typing import Any

import fsspec

from lightning.fabric.utilities.atomic_file import _replace_content
from lightning.pytorch.loggers import csv_logs as upstream
from lightning_tpu.graft import Amend


class ExperimentWriter(upstream.ExperimentWriter, metaclass=Amend):
    def log_hparams(self, params: dict[str, Any]) -> None:
        self.hparams.update(params)
        # Every stage writes the file again, so a kill must not catch it half written
        memory, draft = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}/draft.yaml"
        memory.touch(draft)
        try:
            upstream.save_hparams_to_yaml(draft, self.hparams)
            _replace_content(os.path.join(self.log_dir, self.NAME_HPARAMS_FILE), memory.cat_file(draft))
        finally:
            memory.rm_file(draft)
