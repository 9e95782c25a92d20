import pytest
import torch

from lightning.fabric import Fabric
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, points, tpu_batches, tpu_trainer


class Searches(Regression):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters(), max_iter=2, line_search_fn="strong_wolfe")


@pytest.mark.stock("hangs|mismatched collectives|not close")
@pytest.mark.tpu
def test_lbfgs_takes_the_steps_of_one_device(tmp_path):
    model, expected = Searches(), Searches()
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(1))
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, cpu_batches(1))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-3, rtol=0)


def _search(fabric):
    module = Searches()
    _, optimizer = fabric.setup(module, module.configure_optimizers())
    batch = fabric.to_device(points(16)[fabric.global_rank :: fabric.world_size])

    def closure():
        optimizer.zero_grad()
        fabric.backward(loss := module.loss(batch))
        return loss

    return optimizer.step(closure).item(), module.layer.weight.tolist()


@pytest.mark.tpu("2x1")
def test_lbfgs_in_fabric():
    result = Fabric(accelerator="tpu", devices="auto").launch(_search)
    torch.testing.assert_close(result, _search(Fabric(accelerator="cpu", devices=1)), atol=1e-3, rtol=0)
