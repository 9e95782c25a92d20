import ctypes
import os
import signal
import time

import pytest

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank, world_size


def _around_start_up(monkeypatch, before=lambda *_: None, after=lambda *_: None):
    from torch_xla._internal import pjrt

    # The set-up of the process's devices comes first, and that of replication last
    plugin, replicate = type(pjrt.plugins.default()), pjrt.xm.set_replication
    configure = plugin.configure_multiprocess
    monkeypatch.setattr(
        plugin, "configure_multiprocess", lambda self, *place: (before(*place), configure(self, *place))
    )
    monkeypatch.setattr(pjrt.xm, "set_replication", lambda *args: (replicate(*args), after()))


def _idle(fabric):
    pass


@pytest.mark.stock("hangs")
@pytest.mark.time_limit(30)
@pytest.mark.emulated
def test_chip_that_is_busy_is_reported_at_once(monkeypatch):
    def open_chip(index, _count):
        if index == 1:
            raise RuntimeError("open(/dev/vfio/1): Device or resource busy")

    _around_start_up(monkeypatch, before=open_chip)
    start = time.monotonic()
    with pytest.raises(RuntimeError, match="resource busy") as raised:
        Fabric(accelerator="tpu").launch(_idle)
    assert time.monotonic() - start < 10
    assert "process 1" in str(raised.value.__cause__)


def _terminate_own_process(fabric):
    fabric.barrier()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)


@pytest.mark.stock("process pool")
@pytest.mark.emulated("2x1")
def test_sigterm_is_taken_back_from_the_runtime(monkeypatch):
    _around_start_up(monkeypatch, after=lambda: ctypes.CDLL(None).signal(signal.SIGTERM, None))
    with pytest.raises(SystemExit, match="143"):
        Fabric(accelerator="tpu").launch(_terminate_own_process)


ONE_HOST = {"TPU_HOST_BOUNDS": "1,1,1", "TPU_CHIPS_PER_HOST_BOUNDS": "2,1,1", "TPU_WORKER_HOSTNAMES": "a"}
PRESETS = {
    "kaggle": {**ONE_HOST, "TPU_PROCESS_ADDRESSES": "local", "CLOUD_TPU_TASK_ID": "0"},
    "kubernetes": {**ONE_HOST, "TPU_PROCESS_ADDRESSES": "a:8471", "TPU_PROCESS_PORT": "8471", "TPU_WORKER_ID": "0"},
    "kubernetes pod": {
        **ONE_HOST,
        "TPU_HOST_BOUNDS": "1,2,1",
        "TPU_WORKER_HOSTNAMES": "a,b",
        "TPU_PROCESS_ADDRESSES": "a:8471,b:8471",
        "TPU_PROCESS_PORT": "8471",
        "TPU_WORKER_ID": "1",
    },
}


def _placement(fabric):
    return fabric.node_rank, os.environ["TPU_PROCESS_PORT"], os.environ["TPU_PROCESS_ADDRESSES"]


@pytest.mark.stock("Expected . worker addresses")
@pytest.mark.emulated("2x1")
@pytest.mark.parametrize("environment", PRESETS)
def test_presets_give_each_process_its_own_place(environment, tmp_path, monkeypatch):
    for name, value in PRESETS[environment].items():
        monkeypatch.setenv(name, value)
    hosts = PRESETS[environment]["TPU_WORKER_HOSTNAMES"].split(",")
    addresses = ",".join(f"{host}:{port}" for host in hosts for port in (8476, 8477))
    expected = [(len(hosts) - 1, str(8476 + rank), addresses) for rank in range(world_size())]
    assert on_every_rank(_placement, tmp_path) == expected
