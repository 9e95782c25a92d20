"""s3fs against moto's server and gcsfs against one of ours, on loopback and with made-up credentials."""

import csv
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import fsspec
import pytest
import torch
from fsspec.asyn import sync

from lightning.fabric import Fabric
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tests_end_to_end.gcs_server import start_gcs
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer

both_stores = pytest.mark.parametrize("protocol", ["s3", "gs"])


def start_store(protocol):
    if protocol == "gs":
        start_gcs()
        return fsspec.filesystem("gs")

    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1", NO_PROXY="127.0.0.1")
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    fsspec.config.conf["s3"] = {"key": "test", "secret": "test", "endpoint_url": endpoint}
    store = fsspec.filesystem("s3")
    store.mkdir("bucket")
    return store


@pytest.mark.stock("hangs|mismatched|Parent directory (s3|gs):")
@pytest.mark.emulated
@both_stores
def test_logs_and_checkpoints_in_a_bucket(protocol):
    store, logger = start_store(protocol), CSVLogger(f"{protocol}://bucket/logs")
    checkpoint = ModelCheckpoint(monitor="val_loss", save_last=True)
    options = {"logger": logger, "callbacks": checkpoint, "enable_checkpointing": True, "max_epochs": 3}
    model, trainer = Regression(), tpu_trainer(f"{protocol}://bucket", **options)
    trainer.fit(model, tpu_batches(2), tpu_batches(1))
    trainer.test(model, tpu_batches(1), ckpt_path="best", verbose=False)

    names = [name.removeprefix("bucket/logs/lightning_logs/version_0/") for name in store.find("bucket")]
    assert names == ["checkpoints/epoch=2-step=6.ckpt", "checkpoints/last.ckpt", "hparams.yaml", "metrics.csv"]
    with store.open(checkpoint.best_model_path) as file:
        torch.testing.assert_close(torch.load(file, weights_only=True)["state_dict"], model.state_dict())
    with store.open(f"{logger.log_dir}/metrics.csv", "r") as file:
        rows = list(csv.DictReader(file))
    assert [(bool(row["val_loss"]), bool(row["test_loss"])) for row in rows] == [(True, False)] * 3 + [(False, True)]
    assert not os.listdir()


@pytest.mark.emulated
@both_stores
def test_failed_upload_keeps_the_previous_object(protocol):
    from lightning.fabric.utilities.atomic_file import _open_atomically

    store = start_store(protocol)
    store.pipe("bucket/last.ckpt", b"previous")
    for size in (10, 60 * 2**20):  # in one request, and in parts
        with pytest.raises(KeyboardInterrupt), _open_atomically(f"{protocol}://bucket/last.ckpt") as file:
            file.write(bytes(size))
            raise KeyboardInterrupt
        assert store.cat("bucket/last.ckpt") == b"previous"


@both_stores
def test_two_threads_write_at_once(protocol):
    from lightning.fabric.utilities.atomic_file import _open_atomically

    def write_rows():
        with _open_atomically(f"{protocol}://bucket/rows") as file:
            file.write(b"rows")

    store = start_store(protocol)
    with _open_atomically(f"{protocol}://bucket/weights") as file:
        file.write(b"weights")
        thread = threading.Thread(target=write_rows)
        thread.start()
        thread.join()
    assert store.cat(["bucket/rows", "bucket/weights"]) == {"bucket/rows": b"rows", "bucket/weights": b"weights"}


def _is_hierarchical(store, bucket):
    return sync(store.loop, store._is_bucket_hns_enabled, bucket)


@pytest.mark.emulated("2x1")
def test_ranks_speak_grpc_after_the_main_process_has():
    command = [sys.executable, Path(__file__).with_name("gcs_control_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        endpoint = f"https://127.0.0.1:{int(server.stdout.readline())}"
        os.environ.update(GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=os.path.abspath("root.pem"), NO_PROXY="127.0.0.1")
        store = fsspec.filesystem("gs", token="anon", endpoint_url=endpoint, project="test")  # noqa: S106
        for launch in range(2):
            assert _is_hierarchical(store, f"before-{launch}")
            assert Fabric(accelerator="tpu").launch(lambda _: _is_hierarchical(store, "within"))


def test_logging_to_gcs_sends_each_row_once():
    server, logger = start_gcs(), CSVLogger("gs://bucket/logs", flush_logs_every_n_steps=100)
    traffic = []
    for step in range(3000):
        logger.log_metrics({"loss": 1 / 3}, step)
        traffic += [server.traffic] if step % 1000 == 999 else []
    assert traffic[2] - traffic[1] < 1.1 * (traffic[1] - traffic[0])
    (content,) = server.objects.values()
    assert [row["step"] for row in csv.DictReader(content.decode().splitlines())] == list(map(str, range(3000)))
