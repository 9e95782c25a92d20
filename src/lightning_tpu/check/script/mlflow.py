"""Keeps the check's steps off the user's MLflow server. Other trackers have a variable for that."""

import os
from collections.abc import Callable
from typing import Any

from lightning_tpu.check.records import Records
from lightning_tpu.check.script.wrapping import around


def install(package: str) -> None:
    records = Records.from_environment()
    if records.allows_writes:
        return
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"

    @around(f"{package}.loggers.mlflow:MLFlowLogger.__init__")
    def log_locally(initialize: Callable, logger: Any, *args: Any, **kwargs: Any) -> None:
        initialize(logger, *args, **kwargs)
        logger._tracking_uri = f"file:{records.folder / 'mlruns'}"
        logger._run_id = logger._artifact_location = None
        logger._mlflow_client = type(logger._mlflow_client)(logger._tracking_uri)
