from pathlib import Path

import pytest

from lightning.pytorch.loggers import CSVLogger


class Fragile:
    """Can be dumped once, which is the check that Lightning makes before it opens the file."""

    dumps = 0

    def __deepcopy__(self, memo):
        return self

    def __reduce_ex__(self, protocol):
        self.dumps += 1
        if self.dumps > 1:
            raise KeyboardInterrupt
        return int, (1,)


@pytest.mark.stock("truncated")
def test_interrupted_write_keeps_the_old_hparams(tmp_path):
    logger = CSVLogger(tmp_path)
    logger.log_hyperparams({"lr": 0.5})
    with pytest.raises(KeyboardInterrupt):
        logger.log_hyperparams({"fragile": Fragile()})
    assert Path(logger.log_dir, "hparams.yaml").read_text().strip() == "lr: 0.5", "truncated"


def test_hparams_need_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    logger = CSVLogger(tmp_path)
    logger.log_hyperparams({"lr": 0.5})
    assert Path(logger.log_dir, "hparams.yaml").read_text().strip() == "lr: 0.5"
