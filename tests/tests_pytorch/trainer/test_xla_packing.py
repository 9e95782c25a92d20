import pytest
import torch

from tests_pytorch.helpers.counts import StepCounts, steady_counts
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer, world_size


class TenValues(Regression):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        values = {f"m{index}": loss * 0 + (self.global_rank + index + batch_idx + 100) for index in range(10)}
        for name, value in values.items():
            self.log(name, value, prog_bar=True, on_epoch=True)
        return loss


@pytest.mark.tpu("2x1", min_ranks=2)
def test_the_values_of_a_step_take_one_all_reduce(tmp_path):
    trainer = tpu_trainer(tmp_path, callbacks=StepCounts(), enable_progress_bar=True, max_epochs=1)
    trainer.fit(TenValues(), tpu_batches(9))
    counts = steady_counts(tmp_path)
    assert (counts["all-reduces"], counts["graphs"], counts["compilations"]) == ({2}, {1}, {0}), f"per step: {counts}"
    assert max(counts["reads"]) <= 1
    offset = (world_size() - 1) / 2
    assert [trainer.callback_metrics[name] for name in ("m3_step", "m3_epoch")] == [offset + 111, offset + 107]


class BothWays(Regression):
    """Logs the same values together and apart."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def log_both_ways(self, batch, reduce_fx, **options):
        own = batch[0].sum()
        values = {"float": own, "half": own.bfloat16(), "double": own.double(), "number": self.global_rank + 0.5}
        values["moving"] = torch.tensor(self.global_rank * 2.0, device=self.device if self.global_rank else "cpu")
        order = sorted(values, reverse=self.global_rank % 2 == 1)
        options.update(sync_dist=True, reduce_fx=reduce_fx, on_step=True)
        self.log_dict({f"together/{reduce_fx}/{name}": values[name] for name in order if name in self.names}, **options)
        for name in self.names:
            self.log(f"apart/{reduce_fx}/{name}", values[name], **options)

    def training_step(self, batch, batch_idx):
        self.names = ("float", "half", "double", "number", "moving")
        for reduce_fx in ("mean", "sum", "max"):
            self.log_both_ways(batch, reduce_fx)
        self.log_dict({"own": float(self.global_rank), "own too": 1.0})
        if self.global_rank == 0:
            self.log_dict({"alone": 7.0, "alone too": 8.0}, sync_dist=True, rank_zero_only=True)
        with pytest.raises(ValueError, match="cannot be logged"):
            self.log_dict({"before": float(self.global_rank), "bad": "text"}, sync_dist=True)
        return self.loss(batch)

    def look(self, *_):
        if self.global_rank == 0:
            self.seen.append({name: (value.item(), value.dtype) for name, value in self.trainer.logged_metrics.items()})
            note(self.trainer.default_root_dir, self.trainer.state.fn.value, self.seen)

    on_train_batch_end = look


def _part(values, prefix):
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


@pytest.mark.tpu(min_ranks=2)
def test_values_are_those_of_separate_calls(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1).fit(BothWays(), tpu_batches(2))
    for values in notes(tmp_path, "fit")[0]:
        assert _part(values, "together/") == _part(values, "apart/")
        assert len(_part(values, "together/")) == 15
        assert values["together/max/number"] == (world_size() - 0.5, torch.float32)
        assert [values[name][0] for name in ("own", "alone", "before")] == [mean := (world_size() - 1) / 2, 7, mean]
