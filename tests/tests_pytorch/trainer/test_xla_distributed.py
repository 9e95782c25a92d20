import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn

from lightning.pytorch.callbacks import BasePredictionWriter
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer, world_size
from tests_pytorch.trainer.test_xla_graphs import Counts, _per_step


class Contrastive(Regression):
    reads_alone = False

    def setup(self, stage):
        self.group = dist.group.WORLD

    def training_step(self, batch, batch_idx):
        features = self.layer(batch[0])
        rows = torch.ones_like(features, dtype=torch.int64).sum()
        if dist.is_initialized():
            features = torch.cat(dist.nn.all_gather(features))
            dist.all_reduce(rows, group=self.group)
            dist.reduce(features.detach().sum(), dst=0)
        if self.reads_alone and self.global_rank == 0:
            self.seen = rows.to("cpu") if batch_idx % 2 else rows.item()
        return (features @ features.T - 1).square().sum() / rows**2


def _assert_trained_as_on_cpu(model, folder, steps):
    cpu_trainer(folder, max_epochs=1).fit(expected := Contrastive(), cpu_batches(steps))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), msg="one rank's rows")


@pytest.mark.stock("one rank's rows")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_step_with_collectives_is_one_graph(tmp_path):
    counts = [Counts()]
    tpu_trainer(tmp_path, max_epochs=1, callbacks=counts).fit(model := Contrastive(), tpu_batches(7))
    _assert_trained_as_on_cpu(model, tmp_path, 7)
    assert [_per_step(tmp_path, column) for column in range(3)] == [[1] * 3, [0] * 3, [0] * 3]


@pytest.mark.tpu
def test_one_rank_can_read_a_result_within_the_step(tmp_path):
    model = Contrastive()
    model.reads_alone = True
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(2))
    assert model.seen == 2 * world_size()
    _assert_trained_as_on_cpu(model, tmp_path, 2)


class GathersByHand(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        shares = [None] * dist.get_world_size()
        dist.all_gather_object(shares, torch.cat(predictions))
        dist.barrier()
        self.found = dist.get_rank(), [len(share) for share in shares]


@pytest.mark.tpu(min_ranks=2)
def test_gathered_writer_is_in_a_world_of_one(tmp_path):
    tpu_trainer(tmp_path, callbacks=(writer := GathersByHand("epoch"))).predict(Regression(), tpu_batches(2))
    assert writer.found == (0, [4 * world_size()])
