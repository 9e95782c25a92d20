import re

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import CSVLogger
from tests_fabric.helpers.slowness import catch_slowness, line_of, padded
from tests_pytorch.helpers.xla import Regression, points, tpu_trainer, world_size


class Tokens(LightningModule):
    def __init__(self, reduce=None):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.reduce = reduce

    def forward(self, batch, batch_idx):
        output = self.layer(batch["tokens"])
        return output.square().mean() if self.reduce is None else self.reduce(output, batch_idx)

    def training_step(self, batch, batch_idx):
        loss = self(batch, batch_idx)
        self.log("loss", loss, prog_bar=True, on_epoch=True, sync_dist=True, batch_size=2)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("score", self(batch, batch_idx), sync_dist=True, batch_size=2)

    test_step = validation_step

    def predict_step(self, batch, batch_idx):
        return self(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def _stalls(output, step):
    loss = output.square().mean()
    if step == 3:
        loss.tolist()
    torch.ones(1).item()
    if loss > 1e9:
        raise ValueError
    output.detach().cpu()
    return loss + torch.unique(output.detach() * 0).sum()


def _assert_stalls_are_named(messages, stage):
    assert len(messages) == 2, f"warnings: {messages}"
    fallback, read = messages
    assert fallback.startswith(f"{stage} has a CPU fallback on every step")
    assert f"\n  aten::_unique2 at {line_of(_stalls, 'unique')}" in fallback
    assert read.startswith(f"{stage} has a blocking read on every step")
    assert f"\n  {line_of(_stalls, 'if loss')}(`if loss > 1e9:`)" in read
    assert f"\n  {line_of(_stalls, '.cpu()')}" in read
    assert (fallback.count("ms a step"), read.count("ms a step")) == (1, 2)


def _in_order(lengths):
    loader = padded(lengths, world_size())
    sampler = DistributedSampler(loader.dataset, world_size(), rank=0, shuffle=False)
    return DataLoader(loader.dataset, batch_size=None, sampler=sampler)


def _one_core(folder, **options):
    return tpu_trainer(folder, **{"devices": 1, "max_epochs": 1, **options})


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
@pytest.mark.parametrize(
    ("method", "stage"),
    [("fit", "Training"), ("validate", "Validation"), ("test", "Testing"), ("predict", "Prediction")],
)
def test_each_stage_names_the_field_and_the_lines(method, stage, tmp_path):
    take = catch_slowness(tmp_path)
    getattr(_one_core(tmp_path), method)(Tokens(), padded(range(3, 15)))
    assert len(messages := take()) == 1, f"warnings: {messages}"
    assert messages[0].startswith(f"{stage} keeps compiling: 9 of 9 steps have compiled")
    assert float(re.search(r"has taken (\S+) s", messages[0])[1]) > 0
    assert "`batch['tokens']` has had 9 shapes: [2, 3, 4], [2, 4, 4], " in messages[0]
    assert "pad_to_multiple_of" in messages[0]
    assert "label" not in messages[0]

    getattr(_one_core(tmp_path), method)(Tokens(_stalls), padded([3] * 20))
    _assert_stalls_are_named(take(), stage)


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
def test_two_ranks_of_a_process_warn_once_and_only_of_slow_jobs(tmp_path):
    take = catch_slowness(tmp_path)
    tpu_trainer(tmp_path, max_epochs=1, limit_val_batches=0).fit(Tokens(_stalls), _in_order([3] * 12))
    _assert_stalls_are_named(take(), "Training")

    logging = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "enable_progress_bar": True}
    trainer = tpu_trainer(tmp_path, max_epochs=1, accumulate_grad_batches=2, **logging)
    trainer.fit(Tokens(), padded([3, 4, 5] * 8, world_size()), _in_order(range(3, 13)))
    assert len(messages := take()) == 1, messages
    assert messages[0].startswith("Validation keeps compiling")
    assert "`batch['tokens']` has had" in messages[0]


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
def test_a_short_job_and_a_step_that_changes_by_itself(tmp_path):
    take = catch_slowness(tmp_path)
    _one_core(tmp_path).validate(Tokens(), padded([3, 4, 3, 5, 6, 4, 7, 8, 5, 9]))
    assert len(messages := take()) == 1, f"warnings: {messages}"
    assert "has had 7 shapes" in messages[0]

    _one_core(tmp_path).validate(Tokens(lambda output, step: output[:, : step + 1].mean()), padded([20] * 16))
    (message,) = take()
    assert "No shape in the batch explains that" in message


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
def test_reads_of_a_library_and_fallbacks_in_a_backward_have_their_lines(tmp_path):
    class Model(Tokens):
        def configure_optimizers(self):
            return torch.optim.Adafactor(self.parameters())

    take = catch_slowness(tmp_path)
    _one_core(tmp_path, limit_val_batches=0).fit(Model(lambda x, _: torch.cdist(x, x * 2, p=3).sum()), padded([3] * 10))
    assert len(messages := take()) == 2, f"warnings: {messages}"
    assert f"aten::_cdist_backward at {__file__}:" in messages[0]
    assert "_adafactor.py:" in messages[1]


@pytest.mark.tpu
def test_steady_jobs_get_no_warning(tmp_path):
    take = catch_slowness(tmp_path)
    logging = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "enable_progress_bar": True}
    trainer = _one_core(tmp_path, max_epochs=3, accumulate_grad_batches=3, val_check_interval=5, **logging)
    trainer.fit(Regression(), DataLoader(points(43), 4), DataLoader(points(11), 4))
    assert trainer.global_step == 12
    assert take() == []

    buckets = padded([3, 4, 5, 6, 7] * 5 + [2])
    _one_core(tmp_path, max_epochs=2, accumulate_grad_batches=2).fit(Tokens(), buckets, [buckets, padded([8, 9] * 6)])
    _one_core(tmp_path).predict(Tokens(), padded([*range(3, 11)] * 3 + [2]))
    _one_core(tmp_path).test(Tokens(lambda x, step: x.mean() * (x.sum().item() if step % 4 else 1)), padded([3] * 40))
    assert take() == []


@pytest.mark.tpu
def test_watching_costs_no_graph_or_read_and_can_be_turned_off(tmp_path, monkeypatch):
    import torch_xla.debug.metrics as metrics

    def fit(switch):
        monkeypatch.setenv("PL_XLA_SLOWNESS_WARNINGS", switch)
        metrics.clear_all()
        torch.manual_seed(0)
        model = Tokens(_stalls)
        _one_core(tmp_path, precision="bf16-mixed", limit_val_batches=0).fit(model, padded([3] * 12))
        names = ("ExecuteTime", "TransferFromDeviceTime", "CompileTime")
        return *((metrics.metric_data(name) or [0])[0] for name in names), model.layer.weight.tolist()

    take = catch_slowness(tmp_path)
    graphs, reads, _, weights = fit("0")
    assert take() == []
    assert fit("1") == (graphs, reads, 0, weights)
    assert len(take()) == 2
    with pytest.raises(ValueError, match="`PL_XLA_SLOWNESS_WARNINGS` must be 0.*Got 'off'"):
        fit("off")
