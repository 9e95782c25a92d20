"""Runs a case whole, and in two parts. Each run is a process of its own, or one for each host."""

import csv
import functools
import io
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import uuid
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fsspec
import torch

from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import end_session
from tests_end_to_end.resuming.job import SAVING, Case, run
from tests_end_to_end.resuming.loaders import LOADERS

ON_XLA = installed_backend() == XLA
TIME_LIMIT = 120
PLACES = [{}, {}, {"devices": 1}, {"topology": "2x1x2"}]
if ON_XLA:
    PLACES += [{"topology": "1x2"}, {"strategy": "xla_spmd"}, {"in_bucket": True}]
# With how often each is called at the least
HOOKS = {
    "on_train_batch_start": 11,
    "on_train_batch_end": 11,
    "on_validation_batch_start": 5,
    "on_validation_end": 2,
    "on_train_epoch_start": 3,
    "on_train_epoch_end": 2,
}
FORK = multiprocessing.get_context("fork")


def draw(seed):
    choose = random.Random(seed)
    hook, place = choose.choice([*HOOKS, "on_train_batch_end"]), PLACES[seed % len(PLACES)]
    return Case(
        **place,
        loader=choose.choice(list(LOADERS)),
        accumulation=choose.choice([1, 2, 3]),
        validation=choose.choice([1.0, 2, 3]),
        schedule=choose.choice(["one cycle", "one cycle", "plateau"]),
        saving=choose.choice([name for name in SAVING if name != "best" or not place.get("in_bucket")]),
        version=choose.choice([None, None, "fixed"]),
        fault=choose.choice(["SIGTERM", "SIGTERM", "SIGKILL", "SIGKILL", "max_time"]),
        hook=hook,
        call=choose.randint(2, HOOKS[hook]),
    )


def _host(case, root, settings):
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(settings.variables())
    emulate_here()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", ".*(begins with another batch|can't go on at the same row|could not be sent)")
    torch.save(run(case, root), f"weights-{settings.host}")


def command(case, root):
    """Returns each host's exit status."""
    topology, slice_id = Topology.parse(case.topology).for_installed_backend(), uuid.uuid4().hex
    settings = [Settings(topology, host, slice_id * (topology.hosts > 1)) for host in range(topology.hosts)]
    hosts = [FORK.Process(target=_host, args=(case, root, each)) for each in settings]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join(TIME_LIMIT)
    for host in hosts:
        end_session(host.pid, patience=0.2)
    return [host.exitcode for host in hosts]


def _serve_bucket(connection):
    from tests_end_to_end.test_object_store import start_store

    start_store("s3")
    connection.send(fsspec.config.conf["s3"])
    connection.recv()


@contextmanager
def _bucket():
    ours, theirs = FORK.Pipe()
    server = FORK.Process(target=_serve_bucket, args=(theirs,))
    server.start()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1", NO_PROXY="127.0.0.1")
    fsspec.config.conf["s3"] = ours.recv()
    try:
        yield
    finally:
        server.kill()
        server.join()


def _read_tables(root):
    fs, location = fsspec.core.url_to_fs(root)
    return [fs.cat_file(path).decode() for path in sorted(fs.glob(f"{location}/*/*/metrics.csv"))]


def logged_rows(root):
    """Of all versions. They are read in a fork, since this process must start no thread for a bucket."""
    with FORK.Pool(1) as pool:
        tables = pool.apply(_read_tables, (root,))
    rows = (row for table in tables for row in csv.DictReader(io.StringIO(table)))
    return [{name: value for name, value in row.items() if value} for row in rows]


def _in_folder(folder, case, is_armed):
    """Returns the exit statuses, and where the logs are."""
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    Path("armed").touch() if is_armed else Path("armed").unlink(missing_ok=True)
    root = f"s3://bucket/{Path(folder).name}" if case.in_bucket else str(folder)
    return command(case, root), root


def _has_checkpoint(root):
    fs, location = fsspec.core.url_to_fs(root)
    return bool(fs.glob(f"{location}/**/*.ckpt"))


def _trained_rows(folder):
    return sorted((file.name, row) for file in folder.glob("rows-*") for row in file.read_text().split())


def differences(case):
    """What is wrong with the interrupted run."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(os.chdir, os.getcwd())
        if case.in_bucket:
            stack.enter_context(_bucket())
        start = functools.partial(_in_folder, case=case)
        whole, whole_root = start(f"{folder}/whole", is_armed=False)
        cut, root = start(f"{folder}/cut", is_armed=True)
        with FORK.Pool(1) as pool:
            starts_afresh = case.fault == "SIGKILL" and not pool.apply(_has_checkpoint, (root,))
        abandoned = logged_rows(root) if starts_afresh and case.version is None else []
        rest, _ = start(f"{folder}/cut", is_armed=False)
        status = {"SIGTERM": 128 + signal.SIGTERM, "SIGKILL": -signal.SIGKILL, "max_time": 0}[case.fault]
        if any(whole) or any(rest) or status not in cut:
            return [f"exit statuses {whole}, {cut} and {rest}"]

        expected, weights = (torch.load(f"{folder}/{name}/weights-0") for name in ("whole", "cut"))
        found = [f"the weights `{name}`" for name in expected if not torch.equal(expected[name], weights[name])][:1]
        expected, rows = logged_rows(whole_root), logged_rows(root)[len(abandoned) :]
        if rows != expected:
            odd = next((pair for pair in zip(rows, expected) if pair[0] != pair[1]), None)
            found.append(f"{len(rows)} logged rows for {len(expected)}, first {odd}")
        expected, trained = (_trained_rows(Path(folder, name)) for name in ("whole", "cut"))
        if case.fault != "SIGKILL" and trained != expected:  # a run that starts afresh ends with the right weights too
            found.append(f"{len(trained)} trained rows for {len(expected)}")
        return found
