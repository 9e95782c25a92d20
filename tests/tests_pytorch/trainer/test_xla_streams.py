import uuid

import pytest
from torch.utils.data import DataLoader, IterableDataset

from lightning.pytorch.strategies import XLAStrategy
from tests_pytorch.helpers.one_device import said
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_trainer, world_size


class Rows(IterableDataset):
    def __init__(self, count, sharded_stream=None, fresh_ids=False):
        self.count, self.sharded_stream, self.fresh_ids = count, sharded_stream, fresh_ids

    def __iter__(self):
        return ((row, uuid.uuid4().hex if self.fresh_ids else "") for row in range(self.count))


class Echo(Regression):
    trained = ()

    def training_step(self, batch, batch_idx):
        self.trained += (batch[0].item(),)
        note(self.trainer.default_root_dir, "trained", self.trained)
        return self.layer.weight.sum() + self.layer.bias.sum()

    def validation_step(self, batch, batch_idx):
        self.log("total", batch[0].sum().float(), reduce_fx="sum", sync_dist=True, batch_size=1)

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch[0].item(), batch_idx


@pytest.mark.stock("DID NOT RAISE")
@pytest.mark.tpu
def test_switch_is_checked():
    with pytest.raises(TypeError, match="`sharded_streams` should be True, False or None. Got 'yes'"):
        XLAStrategy(sharded_streams="yes")


@pytest.mark.stock("assert None ==")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_prediction_follows_the_switch_or_finds_out(tmp_path):
    messages = said(tmp_path)
    datasets = [Rows(1, True), Rows(3, False, fresh_ids=True), Rows(3), Rows(3, fresh_ids=True)]
    predictions = tpu_trainer(tmp_path).predict(Echo(), [DataLoader(dataset) for dataset in datasets])
    assert predictions == [[(0, 0)] * world_size(), *[[(0, 0), (1, 1), (2, 2)]] * 3]
    assert messages().count("Rank 0 reads `Rows` for all ranks") == 1


@pytest.mark.stock("not dealt")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize("options", [{}, {"sharded_streams": False, "pad_eval": False}], ids=["found", "declared"])
def test_unsharded_stream_is_dealt_out_in_fit(options, tmp_path):
    messages, ranks = said(tmp_path), world_size()
    trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(**options), max_epochs=1)
    trainer.fit(Echo(), DataLoader(Rows(ranks + 1)), DataLoader(Rows(ranks + 1)))
    assert notes(tmp_path, "trained") == {rank: (rank, ranks) for rank in range(ranks)}, "not dealt"
    assert trainer.callback_metrics["total"] == sum(range(ranks + 1))
    assert "sharded_stream" not in messages()


class HoldsItsRank(Echo):
    def train_dataloader(self):
        rows = Rows(2)
        rows.rank = self.global_rank
        return DataLoader(rows)


@pytest.mark.stock("no warning")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_training_on_equal_batches_warns_once(tmp_path):
    messages = said(tmp_path)
    tpu_trainer(tmp_path, max_epochs=2).fit(HoldsItsRank())
    assert messages().count("the ranks' first batches are the same") == 1, "no warning"
    tpu_trainer(tmp_path, max_epochs=2, use_distributed_sampler=False).fit(Echo(), DataLoader(list(Rows(2))))
    assert messages().count("same first batch") == 1
