import pytest

from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer


class InspectsLoader(Regression):
    def on_train_start(self):
        from torch_xla.distributed.parallel_loader import MpDeviceLoader

        loader = self.trainer.train_dataloader
        names = ("dataset", "batch_sampler", "sampler")
        found = [getattr(loader, name, None) is getattr(loader._loader, name) for name in names]
        note(self.trainer.default_root_dir, "found", [isinstance(loader, MpDeviceLoader), *found])


@pytest.mark.stock("hidden attribute")
@pytest.mark.tpu(min_ranks=2)
def test_xla_mp_device_dataloader_attribute(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1).fit(InspectsLoader(), tpu_batches(1))
    assert all(notes(tmp_path, "found")[0]), "hidden attribute"
