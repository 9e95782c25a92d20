import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric import strategies as fabric_strategies
from lightning.pytorch import strategies
from tests_fabric.helpers.shards import TiedDecoder, words
from tests_pytorch.helpers.shards import LanguageModel, sentences
from tests_pytorch.helpers.xla import note, notes, tpu_trainer


class CountedDropout(torch.nn.Dropout):
    calls = 0

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs)


@pytest.mark.tpu
def test_chosen_layers_are_recomputed_with_the_same_mask(tmp_path):
    def train(policy):
        model = LanguageModel()
        model.decoder.block.insert(1, dropout := CountedDropout())
        model.on_train_end = lambda: note(tmp_path, "calls", dropout.calls)
        strategy = strategies.XLASPMDStrategy(activation_checkpointing_policy=policy)
        tpu_trainer(tmp_path, strategy=strategy, max_epochs=1).fit(model, sentences(8, 8))
        assert "forward" not in vars(model.decoder.block)
        return model.state_dict(), notes(tmp_path, "calls")[0]

    (expected, calls), (weights, with_recomputation) = train(None), train({torch.nn.Sequential})
    assert (calls, with_recomputation) == (1, 2)
    torch.testing.assert_close(weights, expected)


@pytest.mark.stock("no attribute 'XLASPMDStrategy'")
@pytest.mark.tpu
def test_fabric_recomputes_chosen_layers():
    strategy = fabric_strategies.XLASPMDStrategy(activation_checkpointing_policy={torch.nn.Sequential})
    fabric, model = Fabric(accelerator="tpu", strategy=strategy), TiedDecoder()
    model.block.insert(1, dropout := CountedDropout())
    fabric.backward(fabric.setup(model)(fabric.to_device(words(8))).sum())
    assert dropout.calls == 2


@pytest.mark.tpu
def test_a_bad_choice_of_layers_is_refused(tmp_path):
    with pytest.raises(TypeError, match="a set of layer classes"):
        strategies.XLASPMDStrategy(activation_checkpointing_policy={"Linear"})
    trainer = tpu_trainer(tmp_path, strategy=strategies.XLASPMDStrategy(activation_checkpointing_policy={torch.nn.GRU}))
    with pytest.raises(ValueError, match="names GRU, but the model has no such layer"):
        trainer.validate(LanguageModel(), sentences(8, 8))
