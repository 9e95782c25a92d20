import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank

TOKENS = torch.tensor([[1, 5, 2]])


def _embed(fabric, folder):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder).to(fabric.device)
    return model.train().eval()(TOKENS.to(fabric.device)).last_hidden_state.detach().cpu()


@pytest.mark.tpu("2x1")
@pytest.mark.stock("Unsupported device type 'xla'")
def test_a_pretrained_model_changes_its_mode(tmp_path):
    pytest.importorskip("kernels")
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    saved = transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
    saved.save_pretrained(tmp_path / "model")
    if not getattr(transformers.AutoModel.from_pretrained(tmp_path / "model"), "use_kernels", False):
        pytest.skip("this transformers asks for kernels only when told to")
    for embeddings in on_every_rank(_embed, tmp_path, tmp_path / "model"):
        torch.testing.assert_close(embeddings, saved(TOKENS).last_hidden_state, atol=2e-2, rtol=0)
