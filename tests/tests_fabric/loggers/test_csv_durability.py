import copy
import multiprocessing
import os
import signal
import sys
import uuid

import fsspec
import pytest

from lightning.fabric.loggers import CSVLogger
from tests_fabric.helpers.xla import read_rows

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and file size limits")


def _write_with_size_limit(logger, metrics, limit, on_excess):
    """The kernel cuts the write at ``limit`` bytes, and then kills the process or reports an error."""
    import resource

    def write():
        signal.signal(signal.SIGXFSZ, on_excess)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            logger.log_metrics(metrics, step=100)
        except OSError:
            os._exit(3)

    process = multiprocessing.get_context("fork").Process(target=write)
    process.start()
    process.join(60)
    return process.exitcode


def _logger_with_rows(folder):
    logger = CSVLogger(folder, flush_logs_every_n_steps=1)
    for step in range(20):
        logger.log_metrics({"a": step}, step)
    return logger, logger.experiment.metrics_file_path


@needs_fork
@pytest.mark.stock("rows were lost")
def test_kill_while_a_column_is_added(tmp_path):
    logger, path = _logger_with_rows(tmp_path)
    before = read_rows(path)
    assert _write_with_size_limit(logger, {"b": 1}, 20, signal.SIG_DFL) == -signal.SIGXFSZ
    assert read_rows(path) == before, "rows were lost"


@needs_fork
@pytest.mark.stock("half a row")
def test_full_disk_leaves_whole_rows(tmp_path):
    logger, path = _logger_with_rows(tmp_path)
    before = read_rows(path)
    assert _write_with_size_limit(logger, {"a": 0.123456}, os.path.getsize(path) + 4, signal.SIG_IGN) == 3
    assert read_rows(path) == before, "half a row was left"
    assert os.listdir(logger.log_dir) == ["metrics.csv"]


@pytest.mark.stock("wrong columns")
def test_writer_continues_a_file_that_another_has_extended(tmp_path):
    logger, path = _logger_with_rows(tmp_path)
    copy.deepcopy(logger).log_metrics({"A": 7}, 20)
    logger.log_metrics({"a": 8}, 21)
    assert read_rows(path)[-2:] == [{"A": "7", "a": "", "step": "20"}, {"A": "", "a": "8", "step": "21"}], (
        "wrong columns"
    )


@pytest.mark.stock("stray local folder")
@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_url(protocol, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    logger = CSVLogger(f"{protocol}://{tmp_path.as_posix()}/{uuid.uuid4().hex}", flush_logs_every_n_steps=1)
    for step, name in enumerate("aab"):
        logger.log_metrics({name: step}, step)
    with fsspec.open(f"{logger.log_dir}/metrics.csv", "r") as file:
        assert file.read().split() == ["a,b,step", "0,,0", "1,,1", ",2,2"]
    assert not os.listdir(), "stray local folder"
