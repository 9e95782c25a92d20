import pytest

from lightning.pytorch.callbacks import DeviceStatsMonitor
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.xla import Regression, read_rows, tpu_batches, tpu_trainer


@pytest.mark.stock("kb_free")
@pytest.mark.tpu
def test_device_stats_are_logged_in_megabytes(tmp_path):
    logger = CSVLogger(tmp_path)
    trainer = tpu_trainer(tmp_path, logger=logger, callbacks=DeviceStatsMonitor(), max_epochs=1, log_every_n_steps=1)
    trainer.fit(Regression(), tpu_batches(2))
    column = "DeviceStatsMonitor.on_train_batch_end/avg. free memory (MB)"
    free = [float(row[column]) for row in read_rows(f"{logger.log_dir}/metrics.csv") if row[column]]
    assert len(free) == 2
    assert 100 < min(free) < 10**7
