"""Kaggle presets ``TPU_PROCESS_ADDRESSES=local``, and gives the host's index as ``CLOUD_TPU_TASK_ID``."""

import os


def _drop_presets() -> None:
    if "," not in os.environ.get("TPU_PROCESS_ADDRESSES", ","):
        del os.environ["TPU_PROCESS_ADDRESSES"]
        os.environ.setdefault("TPU_WORKER_ID", os.environ.pop("CLOUD_TPU_TASK_ID", "0"))
