import logging
import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from tests_pytorch.helpers.xla import cpu_trainer, note, notes, tpu_trainer, world_size

needs_loopback = pytest.mark.skipif(
    not os.path.exists("/sys/class/net/lo"), reason="binds to Linux's loopback interface"
)


class Double(LightningModule):
    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch * 2


@dataclass
class Output:
    values: torch.Tensor
    label: str


class Structured(LightningModule):
    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return {"output": Output(batch * 2, f"{dataloader_idx}:{batch_idx}"), "nothing": None}


def _plain(prediction):
    if isinstance(prediction, list):
        return [_plain(item) for item in prediction]
    if isinstance(prediction, dict):
        return prediction["output"].values.tolist(), prediction["output"].label
    return prediction.tolist()


class Journal(BasePredictionWriter):
    """Appends every call to one file."""

    def __init__(self, path, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.path = Path(path)

    def add(self, *entry):
        with open(self.path, "ab") as file:
            file.write(pickle.dumps(entry))

    def write_on_batch_end(self, trainer, pl_module, prediction, batch_indices, batch, batch_idx, dataloader_idx):
        self.add("batch", _plain(prediction), batch_indices, batch.tolist(), batch_idx, dataloader_idx)

    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        self.add("epoch", _plain(predictions), batch_indices, trainer.global_rank, trainer.world_size)

    def teardown(self, trainer, pl_module, stage):
        self.add("teardown")

    def read(self):
        entries = []
        with open(self.path, "rb") as file:
            while file.peek(1):
                entries.append(pickle.load(file))
        return entries


class OneFile(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        path = Path(trainer.default_root_dir, f"partial-{os.getpid()}-{trainer.global_rank}")
        torch.save(predictions, path)
        path.replace(path.with_name("predictions.pt"))


def numbers(rows, batch_size=4, **options):
    return DataLoader(torch.arange(rows), batch_size, **options)


@pytest.mark.report
@pytest.mark.stock(r"22\d of 1797 predictions")
@pytest.mark.tpu("v3-8", min_ranks=2)
def test_writer_with_one_file_name(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/11417."""
    assert tpu_trainer(tmp_path, callbacks=OneFile("epoch")).predict(Double(), numbers(1797, 64)) is None
    saved = torch.cat(torch.load(tmp_path / "predictions.pt"))
    assert len(saved) == 1797, f"{len(saved)} of 1797 predictions"
    assert torch.equal(saved, torch.arange(1797) * 2)


def _uneven_loaders():
    unbatched = DataLoader(torch.arange(14).view(7, 2), batch_size=None)
    picked = numbers(10, sampler=[9, 3, 5, 1, 0])
    return [unbatched, numbers(43), numbers(1), numbers(0), picked, numbers(9, drop_last=True)]


def _compare_with_one_device(folder, interval, loaders, gather=None, limit=None, **options):
    ours, expected = Journal(folder / "ours", interval, gather), Journal(folder / "expected", interval)
    tpu_trainer(folder, callbacks=ours, limit_predict_batches=limit, **options).predict(Structured(), loaders())
    cpu_trainer(folder, callbacks=expected, limit_predict_batches=limit).predict(Structured(), loaders())
    assert ours.read() == expected.read()
    assert "teardown" not in vars(ours)


@pytest.mark.stock("positional argument")
@pytest.mark.tpu(permute_ranks=True)
@pytest.mark.parametrize(("interval", "limit"), [("batch", None), ("epoch", 3), ("batch_and_epoch", None)])
def test_writer_sees_what_one_device_gives(interval, limit, tmp_path):
    _compare_with_one_device(tmp_path, interval, _uneven_loaders, limit=limit)


class MeetsThroughFile(DDPStrategy):
    """The default store would listen on every interface."""

    def setup_distributed(self):
        store = f"file://{self.lightning_module.trainer.default_root_dir}/store"
        torch.distributed.init_process_group("gloo", store, rank=self.local_rank, world_size=self.num_processes)
        super().setup_distributed()


@pytest.mark.stock("positional argument")
@needs_loopback
def test_gather_on_ddp(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    options = {"accelerator": "cpu", "devices": 2, "strategy": MeetsThroughFile(start_method="spawn")}
    _compare_with_one_device(tmp_path, "batch_and_epoch", _uneven_loaders, gather=True, **options)


def _on_ddp(folder, monkeypatch, loader):
    """What an epoch writer gets from two CPU processes."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("torch.cuda._is_in_bad_fork", lambda: False)  # no rank uses CUDA
    journal = Journal(folder / "journal", "epoch", gather=True)
    strategy = MeetsThroughFile(start_method="fork")
    cpu_trainer(folder, devices=2, strategy=strategy, callbacks=journal).predict(Double(), loader)
    (_, predictions, (indices,), *world), teardown = journal.read()
    assert (world, teardown) == ([0, 1], ("teardown",))
    return predictions, indices


@pytest.mark.stock("unexpected keyword argument 'gather'")
@needs_loopback
def test_epoch_writer_gets_all_ranks_on_ddp(tmp_path, monkeypatch):
    predictions, indices = _on_ddp(tmp_path, monkeypatch, numbers(11))
    assert sorted(sum(indices, [])) == list(range(11))
    assert predictions == [[2 * index for index in batch] for batch in indices]


@pytest.mark.stock("unexpected keyword argument 'gather'")
@needs_loopback
def test_order_is_that_of_one_device_on_ddp(tmp_path, monkeypatch):
    assert _on_ddp(tmp_path, monkeypatch, numbers(9))[1] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]


@pytest.mark.stock("unexpected keyword argument 'gather'")
@needs_loopback
def test_unsharded_stream_is_written_once_on_ddp(tmp_path, monkeypatch):
    assert _on_ddp(tmp_path, monkeypatch, DataLoader(Stream(range(3))))[0] == [[0], [2], [4]]


class GathersManySizes(Double):
    def on_predict_end(self):
        import torch_xla.debug.metrics as counters

        counts = []
        for size in range(1, 5):
            assert self.trainer.strategy._gather_objects("x" * size, "test") == ["x" * size] * world_size()
            counts.append(counters.metric_data("CompileTime")[0])
        note(self.trainer.default_root_dir, "compilations", counts[-1] - counts[0])


@pytest.mark.stock("_gather_objects")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_objects_of_new_sizes_compile_nothing(tmp_path):
    tpu_trainer(tmp_path).predict(GathersManySizes(), numbers(world_size()), return_predictions=False)
    assert set(notes(tmp_path, "compilations").values()) == {0}


@pytest.mark.stock("returned None")
@pytest.mark.tpu
def test_predict_returns_everything(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/7755."""
    predictions = tpu_trainer(tmp_path).predict(Double(), numbers(43))
    assert predictions is not None, "returned None"
    assert _plain(predictions) == _plain([batch * 2 for batch in numbers(43)])
    assert tpu_trainer(tmp_path).predict(Double(), numbers(1), return_predictions=False) is None

    trainer = tpu_trainer(tmp_path, callbacks=Journal(tmp_path / "journal", "batch"))
    predictions = trainer.predict(Double(), [numbers(1), numbers(5)], return_predictions=True)
    assert _plain(predictions) == [[[0]], [[0, 2, 4, 6], [8]]]


@pytest.mark.stock("hangs|mismatched")
@pytest.mark.tpu
def test_fewer_rows_than_ranks(tmp_path):
    tpu_trainer(tmp_path, callbacks=OneFile("epoch")).predict(Double(), numbers(1))
    assert _plain(torch.load(tmp_path / "predictions.pt")) == [[0]]


class SeedByRank(Double):
    def setup(self, stage):
        torch.manual_seed(self.global_rank)


@pytest.mark.tpu
def test_shuffled_loader_gives_each_sample_once(tmp_path):
    journal = Journal(tmp_path / "journal", "epoch")
    tpu_trainer(tmp_path, callbacks=journal).predict(SeedByRank(), numbers(43, shuffle=True))
    (_, predictions, (indices,), *_), _ = journal.read()
    assert sorted(sum(indices, [])) == list(range(43))
    assert predictions == [[2 * index for index in batch] for batch in indices]


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class OwnLoaders(Double):
    def predict_dataloader(self):
        rank, world = self.global_rank, self.trainer.world_size
        rows = torch.arange(2 * world)
        return [
            DataLoader(Stream(range(rank, 2 * world + 1, world))),
            DataLoader(Stream(range(5))),  # written for one device
            DataLoader(rows, sampler=DistributedSampler(rows, world, rank, shuffle=False)),
            DataLoader(Stream([0] if rank == 1 else [])),
        ]


@pytest.mark.tpu(min_ranks=2)
def test_loaders_that_the_user_shards_or_does_not(tmp_path):
    journal = Journal(tmp_path / "journal", "batch_and_epoch")
    tpu_trainer(tmp_path, callbacks=journal).predict(OwnLoaders())
    *batches, (_, predictions, *_), _ = journal.read()
    sizes = [2 * world_size() + 1, 5, 2 * world_size(), 1]
    assert predictions == [[[2 * row] for row in range(size)] for size in sizes]
    expected = [([2 * row], row, loader) for loader, size in enumerate(sizes) for row in range(size)]
    assert [(entry[1], entry[4], entry[5]) for entry in batches] == expected


class FilePerRank(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        note(trainer.default_root_dir, f"per_rank_{self._gathers_predictions}", torch.cat(predictions).tolist())


class GathersByItself(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        everything = trainer.strategy.all_gather(torch.cat(predictions))
        trainer.strategy.barrier()
        again = pl_module.all_gather(torch.cat(predictions))
        if trainer.is_global_zero:
            note(trainer.log_dir, "by_itself", [everything.reshape(-1).tolist(), again.reshape(-1).tolist()])


@pytest.mark.tpu
def test_workarounds_give_each_sample_once(tmp_path):
    rows = 5 * world_size()
    writers = [FilePerRank("epoch"), FilePerRank("epoch", gather=False), GathersByItself("epoch")]
    tpu_trainer(tmp_path, callbacks=writers).predict(Double(), numbers(rows, 2))
    expected = list(range(0, 2 * rows, 2))
    assert notes(tmp_path, "per_rank_None") == {0: expected}
    assert notes(tmp_path, "by_itself") == {0: [expected, expected]}
    shares = notes(tmp_path, "per_rank_False")
    assert (len(shares), sorted(sum(shares.values(), []))) == (world_size(), expected)


@pytest.mark.tpu
def test_gather_false_keeps_the_distributed_sampler(tmp_path):
    world = world_size()
    tpu_trainer(tmp_path, callbacks=FilePerRank("epoch", gather=False)).predict(Double(), numbers(3 * world))
    assert notes(tmp_path, "per_rank_False") == {
        rank: list(range(2 * rank, 6 * world, 2 * world)) for rank in range(world)
    }


class Lag(BasePredictionWriter):
    def write_on_batch_end(self, trainer, pl_module, prediction, batch_indices, batch, batch_idx, dataloader_idx):
        loop = trainer.predict_loop
        assert loop.batch_progress.current.ready <= batch_idx // world_size() + 1
        assert not any(loop._predictions)
        self.written = batch_idx + 1


@pytest.mark.tpu(min_ranks=2)
def test_batch_mode_holds_one_batch_per_rank_and_says_that_it_gathers(tmp_path):
    handler = logging.FileHandler(tmp_path / "log")
    logging.getLogger("lightning.pytorch").addHandler(handler)
    writer = Lag("batch")
    tpu_trainer(tmp_path, callbacks=writer).predict(Double(), numbers(100))
    logging.getLogger("lightning.pytorch").removeHandler(handler)
    handler.close()
    assert writer.written == 25
    assert (tmp_path / "log").read_text().count("Pass `gather=False`") == 1


def test_gather_argument_is_checked():
    with pytest.raises(MisconfigurationException, match="`gather` should be True, False or None. Got 'yes'"):
        BasePredictionWriter("epoch", gather="yes")
