import pytest
from torch.utils.data import DataLoader

from tests_pytorch.helpers.xla import Regression, note, notes, points, tpu_trainer, world_size


class Points(DataLoader):
    """Can be given another sampler only if its arguments were recorded."""

    def __init__(self, count, **options):
        super().__init__(points(count), **options)


class MeetsInTheHook(Regression):
    def train_dataloader(self):
        self.trainer.strategy.barrier()
        return Points(2 * self.trainer.world_size)

    def on_train_end(self):
        self.trainer.strategy.barrier()
        is_patched = hasattr(DataLoader.__init__, "__wrapped__")
        note(self.trainer.default_root_dir, "end", (is_patched, self.global_step))


@pytest.mark.stock("still patched|__old")
@pytest.mark.tpu
def test_overlapping_hooks_restore_the_loader_classes(tmp_path):
    tpu_trainer(tmp_path, max_epochs=2, reload_dataloaders_every_n_epochs=1).fit(MeetsInTheHook())
    is_patched, steps = zip(*notes(tmp_path, "end").values())
    assert not any(is_patched), "still patched"
    assert steps == (4,) * world_size()
