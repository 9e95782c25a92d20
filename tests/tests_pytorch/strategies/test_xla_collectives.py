import pytest
import torch

from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer, world_size


class Extremes(Regression):
    def validation_step(self, batch, batch_idx):
        step = self.trainer.validate_loop.batch_progress.current.completed
        for name in ("min", "max", "sum", "mean"):
            self.log(name, float(10 * self.global_rank + step), reduce_fx=name, sync_dist=True)

    def on_validation_epoch_end(self):
        self.log("gathered_dims", float(self.all_gather(torch.zeros(3, 5)).dim()))


@pytest.mark.stock("only supports")
@pytest.mark.tpu(min_ranks=2)
def test_logged_reductions(tmp_path):
    values = [10 * rank + index for rank in range(world_size()) for index in range(3)]
    expected = {"min": 0, "max": max(values), "sum": sum(values), "mean": sum(values) / len(values), "gathered_dims": 3}
    assert tpu_trainer(tmp_path).validate(Extremes(), tpu_batches(3), verbose=False) == [pytest.approx(expected)]
