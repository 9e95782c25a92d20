import uuid
import warnings

import pytest
from torch.utils.data import DataLoader, IterableDataset

from lightning.pytorch.strategies import XLAStrategy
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


@pytest.fixture
def said(tmp_path):
    """Call it first in the test. Its result gives the workers' warnings that name the switch."""

    def listen():
        def show(message, *_):
            with open(tmp_path / "warnings", "a") as file:
                print(message, file=file)

        warnings.simplefilter("always")
        warnings.showwarning = show
        show("")
        return lambda: [line for line in (tmp_path / "warnings").read_text().splitlines() if "sharded_streams" in line]

    return listen


@pytest.mark.stock("DID NOT RAISE")
@pytest.mark.tpu
def test_switch_is_checked():
    with pytest.raises(TypeError, match="`sharded_streams` should be True, False or None. Got 'yes'"):
        XLAStrategy(sharded_streams="yes")


@pytest.mark.stock("assert None ==")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_prediction_follows_the_switch_or_says_its_guess(tmp_path, said):
    messages = said()
    datasets = [Rows(1, True), Rows(3, False, fresh_ids=True), Rows(1), Rows(1, fresh_ids=True)]
    predictions = tpu_trainer(tmp_path).predict(Echo(), [DataLoader(dataset) for dataset in datasets])
    assert predictions == [[(0, 0)] * world_size(), [(0, 0), (1, 1), (2, 2)], [(0, 0)], [(0, 0)] * world_size()]
    sharded, unsharded = messages()
    assert "loader 3 is taken to be sharded" in sharded
    assert "loader 2, so it is taken to be unsharded" in unsharded


@pytest.mark.stock("not dealt")
@pytest.mark.tpu(min_ranks=2)
def test_unsharded_stream_is_dealt_out_in_fit(tmp_path, said):
    messages, ranks = said(), world_size()
    trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(sharded_streams=False, pad_eval=False), max_epochs=1)
    trainer.fit(Echo(), DataLoader(Rows(ranks + 1)), DataLoader(Rows(ranks + 1)))
    assert notes(tmp_path, "trained") == {rank: (rank, rank - 1 if rank else ranks) for rank in range(ranks)}, (
        "not dealt"
    )
    assert trainer.callback_metrics["total"] == sum(range(ranks + 1))
    assert not messages()


@pytest.mark.stock("no warning")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_training_on_equal_batches_warns_once(tmp_path, said):
    messages = said()
    tpu_trainer(tmp_path, max_epochs=2).fit(Echo(), DataLoader(Rows(2)))
    assert ["same first batch" in message for message in messages()] == [True], "no warning"
