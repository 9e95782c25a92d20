import pytest
import torch

from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


class Normalizes(Regression):
    @torch.no_grad()
    def on_before_optimizer_step(self, optimizer):
        gradient = self.layer.weight.grad
        self.layer.weight.add_(gradient, alpha=-0.01 / gradient.norm())


def _compare_with_one_device(tmp_path):
    model, expected = Normalizes(), Normalizes()
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(2))
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, cpu_batches(2))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.tpu("2x1")
def test_a_tensor_that_waits_for_a_collective_can_be_passed_for_a_number(tmp_path):
    _compare_with_one_device(tmp_path)


@pytest.mark.stock("hangs")
@pytest.mark.tpu("1x2")
def test_such_a_tensor_does_not_stop_the_other_rank_of_the_process(tmp_path):
    _compare_with_one_device(tmp_path)
