import pytest
import torch

from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


class Manual(Regression):
    def __init__(self, by_hand):
        super().__init__(lr=1)
        self.automatic_optimization, self.by_hand = False, by_hand

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        self.manual_backward(self.loss(batch))
        if self.by_hand:
            torch.nn.utils.clip_grad_norm_(self.parameters(), 0.1)
        else:
            self.clip_gradients(optimizer, gradient_clip_val=0.1, gradient_clip_algorithm="norm")
        optimizer.step()


@pytest.mark.stock("clipped before")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("by_hand", [False, True])
def test_manual_clipping_acts_on_the_averaged_gradient(by_hand, tmp_path):
    model = Manual(by_hand)
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(1))
    update = torch.nn.utils.parameters_to_vector(model.parameters()) - before
    assert update.norm().item() == pytest.approx(0.1, abs=1e-4), "clipped before the all-reduce"
