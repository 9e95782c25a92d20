import pytest
import torch

from lightning.pytorch.callbacks import BackboneFinetuning
from tests_pytorch.helpers.torchtpu import TiedModule, fit


class Changing(TiedModule):
    """The bias is trained in the given epochs."""

    def __init__(self, epochs):
        super().__init__()
        self.epochs = epochs
        self.network[2].bias.requires_grad_(0 in epochs)

    def on_train_epoch_start(self):
        self.network[2].bias.requires_grad_(self.current_epoch in self.epochs)

    def on_after_backward(self):
        torch.nn.utils.clip_grad_norm_(self.parameters(), 0.1)


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("epochs", [(1, 2), (0, 2)])
def test_a_weight_can_be_unfrozen_or_frozen_on_the_way(epochs, tmp_path):
    fit(model := Changing(epochs), tmp_path)
    fit(expected := Changing(epochs), tmp_path, accelerator="cpu")
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


class Finetuned(TiedModule):
    def __init__(self):
        super().__init__()
        self.backbone = self.network[0]

    def configure_optimizers(self):
        return torch.optim.SGD([self.network[2].bias], lr=0.5)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_backbone_is_finetuned_as_on_one_device(tmp_path):
    fit(model := Finetuned(), tmp_path, callbacks=BackboneFinetuning(1))
    fit(expected := Finetuned(), tmp_path, callbacks=BackboneFinetuning(1), accelerator="cpu")
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
