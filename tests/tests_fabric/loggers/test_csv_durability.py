import copy
import multiprocessing
import os
import signal
import sys
import tempfile
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from lightning.fabric.loggers import CSVLogger
from lightning.fabric.loggers.csv_logs import _ExperimentWriter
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


def test_reader_that_has_the_file_open_sees_later_rows(tmp_path):
    logger, path = _logger_with_rows(tmp_path)
    os.link(path, tmp_path / "other name")
    with open(path) as follower:
        logger.log_metrics({"b": 777}, 20)
        assert "777" in follower.read()
    assert os.path.samefile(path, tmp_path / "other name")
    assert os.listdir(logger.log_dir) == ["metrics.csv"]


@needs_fork
def test_file_that_is_no_regular_file_stays_what_it_is(tmp_path):
    logger = CSVLogger(tmp_path, flush_logs_every_n_steps=1)
    os.mkfifo(tmp_path / "pipe")
    os.symlink(tmp_path / "pipe", logger.experiment.metrics_file_path)
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    logger.log_metrics({"a": 1}, 0)
    assert os.read(reader, 100) == b"a,step\r\n1,0\r\n"
    assert (tmp_path / "pipe").is_fifo()
    os.close(reader)


@needs_fork
def test_column_is_added_in_a_read_only_folder():
    with tempfile.TemporaryDirectory() as root:
        logger, path = _logger_with_rows(root)
        owner = os.stat(path).st_uid
        os.chmod(path, 0o666)  # noqa: S103
        for folder in (root, logger.log_dir):
            os.chmod(folder, 0o555)  # noqa: S103

        def write():
            os.setuid(owner or 65534)  # no folder is read-only to root
            logger.log_metrics({"b": 7}, 20)

        process = multiprocessing.get_context("fork").Process(target=write)
        process.start()
        process.join(60)
        assert (read_rows(path)[-1].get("b"), os.stat(path).st_uid) == ("7", owner)


class StepFirst(_ExperimentWriter):
    rewrites = 0

    def _record_new_keys(self):
        new_keys = super()._record_new_keys() if set().union(*self.metrics) - set(self.metrics_keys) else set()
        self.metrics_keys.sort(key=lambda name: name != "step")
        return new_keys

    def _rewrite_with_new_header(self, fieldnames):
        self.rewrites += 1
        super()._rewrite_with_new_header(fieldnames)


def test_subclass_of_the_writer(tmp_path):
    writer = StepFirst(str(tmp_path))
    for step, names in enumerate(["abcd", "a", "e", "a"]):
        writer.log_metrics(dict.fromkeys(names, 1), step)
        writer.save()
    assert (list(read_rows(writer.metrics_file_path)[0]), writer.rewrites) == (["step", *"abcde"], 1)


def test_name_longer_than_a_csv_reader_takes(tmp_path):
    logger = CSVLogger(tmp_path, flush_logs_every_n_steps=1)
    for step in range(2):
        logger.log_metrics({"a" * 140_000: 5}, step)
    with open(logger.experiment.metrics_file_path) as file:
        assert file.read().split()[1:] == ["5,0", "5,1"]


class CountingStore(MemoryFileSystem):
    protocol = "counting"
    opened = []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).replace("counting://", "memory://"))

    def _open(self, path, mode="rb", **options):
        self.opened.append(mode)
        return super()._open(path, mode, **options)


class OverwritingStore(CountingStore):
    """Like Google's, it starts afresh when it is asked to append."""

    def _open(self, path, mode="rb", **options):
        return super()._open(path, mode.replace("a", "w"), **options)


def _log_to(store, rows):
    fsspec.register_implementation("counting", store, clobber=True)
    logger = CSVLogger(f"counting://{uuid.uuid4().hex}", flush_logs_every_n_steps=1)
    for step in range(rows):
        store.opened.clear()
        logger.log_metrics({"a": step}, step)
    last_calls = list(store.opened)
    assert [os.path.basename(name) for name in store().find(logger.log_dir)] == ["metrics.csv"]
    return store().cat(f"{logger.log_dir}/metrics.csv").decode().split(), last_calls


def test_rows_at_a_url_are_appended_without_reading_the_file():
    assert _log_to(CountingStore, 4) == (["a,step", "0,0", "1,1", "2,2", "3,3"], ["ab"])


@pytest.mark.stock("earlier rows")
def test_store_that_cannot_append_keeps_its_rows():
    assert _log_to(OverwritingStore, 3)[0] == ["a,step", "0,0", "1,1", "2,2"], "earlier rows are gone"
