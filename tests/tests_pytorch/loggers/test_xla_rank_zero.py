import time
from pathlib import Path

import pytest

from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.strategies import XLAStrategy
from tests_pytorch.helpers.xla import Regression, read_rows, tpu_batches, tpu_trainer


class LateRanks(XLAStrategy):
    """Forces the order in which the two threads of a process set their rank."""

    parity = 1

    def setup_distributed(self):
        time.sleep(1 if self.global_rank % 2 == self.parity else 0)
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
@pytest.mark.tpu("v3-8")
def test_logs_exist_when_rank_one_starts_last(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/19035."""
    csv_dir, board_dir = _fit(tmp_path, late_parity=1)
    assert (csv_dir / "metrics.csv").exists(), "no metrics.csv"
    assert [row["epoch"] for row in read_rows(csv_dir / "metrics.csv")] == ["0", "1", "2"]
    assert (csv_dir / "hparams.yaml").read_text() == "lr: 0.05\n"
    assert len(list(board_dir.glob("events.*"))) == 1


@pytest.mark.stock("doubled logs")
@pytest.mark.tpu
def test_logs_are_single_when_rank_zero_starts_last(tmp_path):
    csv_dir, board_dir = _fit(tmp_path, late_parity=0)
    assert len(list(board_dir.glob("events.*"))) == 1, "doubled logs"
    assert [row["epoch"] for row in read_rows(csv_dir / "metrics.csv")] == ["0", "1", "2"]
