import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.strategies import XLAStrategy
from lightning.pytorch.utilities.rank_zero import rank_zero_only
from tests_pytorch.helpers.cpu_runtime import use_cpu_runtime
from tests_pytorch.helpers.xla import Regression, read_rows, tpu_batches, tpu_trainer


class LateRanks(XLAStrategy):
    """Forces the order in which the two threads of a process set their rank."""

    parity = 1

    def setup_distributed(self):
        for turn in (1 - self.parity, self.parity):
            if self.global_rank % 2 == turn:
                super().setup_distributed()
            self.barrier()


def _fit(folder, late_parity):
    strategy = LateRanks()
    strategy.parity = late_parity
    loggers = [CSVLogger(folder, "csv"), TensorBoardLogger(folder, "board")]
    log_dirs = [Path(logger.log_dir) for logger in loggers]
    tpu_trainer(folder, strategy=strategy, logger=loggers, max_epochs=3).fit(
        Regression(), tpu_batches(2), tpu_batches(1)
    )
    return log_dirs


@pytest.mark.report
@pytest.mark.stock("AssertionError: no metrics.csv")
@pytest.mark.tpu("v3-8", min_ranks=2)
def test_logs_exist_when_rank_one_starts_last(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/19035."""
    csv_dir, board_dir = _fit(tmp_path, late_parity=1)
    assert (csv_dir / "metrics.csv").exists(), "no metrics.csv"
    assert [row["epoch"] for row in read_rows(csv_dir / "metrics.csv")] == ["0", "1", "2"]
    assert (csv_dir / "hparams.yaml").read_text() == "lr: 0.05\n"
    assert len(list(board_dir.glob("events.*"))) == 1


@pytest.mark.stock("doubled logs")
@pytest.mark.tpu(min_ranks=2)
def test_logs_are_single_when_rank_zero_starts_last(tmp_path):
    csv_dir, board_dir = _fit(tmp_path, late_parity=0)
    assert len(list(board_dir.glob("events.*"))) == 1, "doubled logs"
    assert [row["epoch"] for row in read_rows(csv_dir / "metrics.csv")] == ["0", "1", "2"]


@pytest.mark.stock("ranks mixed up")
def test_two_threads_keep_their_ranks(monkeypatch):
    """Needs no TPU: each thread sets up a strategy, as on v2 and v3."""
    use_cpu_runtime(monkeypatch, world_size=2)
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    monkeypatch.setattr(XLAStrategy, "global_rank", None)
    both_have_started = threading.Barrier(2)

    def run(rank):
        strategy = XLAStrategy(parallel_devices=[0, 1])
        strategy.global_rank = rank
        strategy.setup_distributed()
        both_have_started.wait(30)
        return rank_zero_only(lambda: "logged")(), f"{rank_zero_only.rank:02}"

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run, range(2))) == [("logged", "00"), (None, "01")], "ranks mixed up"
