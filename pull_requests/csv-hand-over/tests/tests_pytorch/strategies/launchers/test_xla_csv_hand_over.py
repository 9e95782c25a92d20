from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.launched import WithData, launched_trainer, needs_fork
from tests_pytorch.helpers.xla import read_rows


@needs_fork
def test_stages_share_one_csv_file(tmp_path, monkeypatch):
    logger = CSVLogger(tmp_path)
    trainer = launched_trainer(tmp_path, monkeypatch, logger=logger, log_every_n_steps=1)
    trainer.fit(WithData())
    trainer.test(WithData(), verbose=False)
    assert logger.version == 0, "another folder"
    assert [bool(row["train_loss"]) for row in read_rows(f"{logger.log_dir}/metrics.csv")] == [True, True, False]
