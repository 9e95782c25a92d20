"""A script that calls torch_xla's own collectives in evaluation counts each row once."""

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch import LightningModule
from tests_pytorch.helpers.xla import note, notes, tpu_trainer, world_size

pytestmark = pytest.mark.tpu("1x2", min_ranks=2)


class Gathering(LightningModule):
    def __init__(self):
        super().__init__()
        self.rows = []

    def test_step(self, batch):
        self.rows.append(batch)

    def on_test_epoch_end(self):
        import torch_xla.core.functions as xf
        import torch_xla.core.xla_model as xm
        import torch_xla.runtime as xr

        rows, parts = torch.cat(self.rows), [torch.cat(self.rows).sum()]
        xm.all_reduce("sum", parts, scale=2.0)
        sender = [torch.tensor([1.0 + (xr.global_ordinal() != 0)], device=self.device)]
        xm.collective_broadcast(sender)
        found = {
            "rows": [gather(rows).tolist() for gather in (xm.all_gather, xf.all_gather)],
            "sums": [xm.all_reduce("sum", rows.sum()).item(), parts[0].item() / 2],
            "count": xm.mesh_reduce("count", len(rows), sum),
            "mean": xm.all_reduce("sum", rows.max()).item() / xr.world_size(),
            "broadcast": sender[0].item(),
            "met": len(xm.rendezvous("end", b"here")),
        }
        note(self.trainer.default_root_dir, "found", found)


class Counting(Gathering):
    steps = 0

    def test_step(self, batch):
        self.steps += 1
        self.rows.append(batch)


class GatheringInSteps(Gathering):
    def test_step(self, batch):
        import torch_xla.core.xla_model as xm
        import torch_xla.runtime as xr

        rows = xm.all_gather(batch)
        assert rows.view(xr.world_size(), -1)[xr.global_ordinal()].equal(batch)
        self.rows.append(rows)


@pytest.mark.parametrize("model_class", [Gathering, Counting, GatheringInSteps])
def test_each_row_counts_once_and_the_ranks_still_meet(model_class, tmp_path):
    rows = torch.arange(4.0 * world_size() + 1)
    tpu_trainer(tmp_path).test(model_class(), DataLoader(rows, 2), verbose=False)
    expected = {
        "rows": [rows.tolist()] * 2,
        "sums": [rows.sum().item()] * 2,
        "count": len(rows),
        "mean": rows.max().item(),
        "broadcast": 1.0,
        "met": world_size(),
    }
    assert list(notes(tmp_path, "found").values()) == [expected] * world_size()
