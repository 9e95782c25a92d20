import itertools
import os
import signal

import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import world_size


def _train_for_ever(fabric, folder, main_pid):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=1))
    try:
        for step in itertools.count(1):
            if step == 5 and fabric.global_rank == 1:
                os.kill(main_pid, signal.SIGTERM)
            optimizer.zero_grad()
            fabric.backward(model(torch.ones(1, 1, device=fabric.device)).sum())
            optimizer.step()
    finally:
        (folder / f"step-{fabric.global_rank}").write_text(str(step))
        fabric.save(folder / "last.ckpt", {"model": model})


@pytest.mark.stock("ended with status -15")
@pytest.mark.tpu(min_ranks=2)
def test_sigterm_stops_all_ranks_at_one_step(tmp_path):
    with pytest.raises(SystemExit) as raised:
        Fabric(accelerator="tpu", devices="auto").launch(_train_for_ever, tmp_path, os.getpid())
    assert raised.value.code == 143
    (step,) = {int((tmp_path / f"step-{rank}").read_text()) for rank in range(world_size())}
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["model"]["weight"].item() == -step
