import pytest
import torch

from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer, world_size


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


class Heads(Regression):
    """Each rank picks a head by the step, and none picks the last."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.heads = torch.nn.ModuleList(torch.nn.Linear(4, 1) for _ in range(3))
        self.ranks = world_size()

    def training_step(self, batch, batch_idx):
        if self.device.type == "xla":
            return self.share(*batch, self.global_rank, batch_idx)
        shares = zip(batch[0].chunk(self.ranks), batch[1].chunk(self.ranks), range(self.ranks))
        return sum(self.share(*share, batch_idx) for share in shares) / self.ranks

    def share(self, inputs, targets, rank, batch_idx):
        return torch.nn.functional.mse_loss(self.layer(inputs) + self.heads[rank * batch_idx % 2](inputs), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.5, weight_decay=0.1)


class ByHand(Regression):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.zero_grad()
        self.manual_backward(self.loss(batch))
        with torch.no_grad():
            for weight in self.parameters():
                weight -= 0.1 * weight.grad

    def configure_optimizers(self):
        return None


class ClipsInHook(Regression):
    def on_after_backward(self):
        if self.trainer.is_global_zero:
            assert self.layer.weight.grad.norm().item() > 0.1
        torch.nn.utils.clip_grad_norm_(self.parameters(), 0.1)


@pytest.mark.stock("differs from one device|mismatched collectives")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize(("model_class", "accumulation"), [(Heads, 1), (Heads, 2), (ByHand, 1), (ClipsInHook, 1)])
def test_gradients_are_those_of_one_device(model_class, accumulation, tmp_path):
    model, expected = model_class(), model_class()
    options = {"max_epochs": 1, "accumulate_grad_batches": accumulation}
    tpu_trainer(tmp_path, **options).fit(model, tpu_batches(4))
    cpu_trainer(tmp_path, **options).fit(expected, cpu_batches(4))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), msg="differs from one device")
