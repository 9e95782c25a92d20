import logging

import pytest

from lightning import fabric, pytorch
from lightning.fabric.accelerators import XLAAccelerator
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer, world_size


@pytest.fixture
def eight_cores(monkeypatch):
    """Enough of a TPU to choose a strategy."""
    for package, modules in (
        ("fabric", ("accelerators", "plugins.environments", "plugins.precision", "strategies.launchers")),
        ("pytorch", ("plugins.precision", "strategies", "strategies.launchers")),
    ):
        for module in modules:
            monkeypatch.setattr(f"lightning.{package}.{module}.xla._XLA_AVAILABLE", True)
    monkeypatch.setattr("lightning.fabric.accelerators.xla._using_pjrt", lambda: True)
    monkeypatch.setattr(XLAAccelerator, "auto_device_count", staticmethod(lambda: 8))
    monkeypatch.setattr(XLAAccelerator, "is_available", staticmethod(lambda: True))


@pytest.mark.stock("can only be used with")
@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(("package", "name"), [(fabric, "Fabric"), (pytorch, "Trainer")], ids=["fabric", "trainer"])
def test_ddp_selects_the_xla_strategy(package, name, caplog):
    build, strategies = getattr(package, name), package.strategies
    for flag in ("ddp", "ddp_spawn", "ddp_find_unused_parameters_true", strategies.DDPStrategy()):
        caplog.clear()
        for logger in ("lightning.fabric", "lightning.pytorch"):
            logging.getLogger(logger).addHandler(caplog.handler)
        assert type(build(accelerator="tpu", strategy=flag).strategy) is strategies.XLAStrategy
        assert len({record for record in caplog.records if "DDP strategy runs as" in record.getMessage()}) == 1

    class OwnDDP(strategies.DDPStrategy):
        pass

    with pytest.raises(ValueError, match="OwnDDP"):
        build(accelerator="tpu", strategy=OwnDDP())
    assert type(build(accelerator="cpu", devices=2, strategy="ddp").strategy) is strategies.DDPStrategy


class NotesWorld(Regression):
    def on_train_end(self):
        note(self.trainer.default_root_dir, "world", self.trainer.world_size)


@pytest.mark.stock("can only be used with")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_script_that_names_ddp_trains(devices, tmp_path):
    tpu_trainer(tmp_path, accelerator="auto", devices=devices, strategy="ddp", max_steps=1).fit(
        NotesWorld(), tpu_batches(1)
    )
    size = 1 if devices == 1 else world_size()
    assert list(notes(tmp_path, "world").values()) == [size] * size
