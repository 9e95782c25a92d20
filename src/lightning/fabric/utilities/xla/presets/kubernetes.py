"""Kubernetes presets one ``TPU_PROCESS_PORT``, and one of the ``TPU_PROCESS_ADDRESSES`` for each host."""

import os


def _drop_presets() -> None:
    os.environ.pop("TPU_PROCESS_PORT", None)
    hosts = [address.rpartition(":")[0] for address in os.environ.get("TPU_PROCESS_ADDRESSES", "").split(",")]
    if all(hosts) and len(set(hosts)) == len(hosts):
        del os.environ["TPU_PROCESS_ADDRESSES"]
        os.environ.setdefault("TPU_WORKER_HOSTNAMES", ",".join(hosts))
        if "CLOUD_TPU_TASK_ID" in os.environ:
            os.environ.setdefault("TPU_WORKER_ID", os.environ.pop("CLOUD_TPU_TASK_ID"))
