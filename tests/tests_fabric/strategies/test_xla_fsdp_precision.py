import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank


def _train(fabric):
    torch.manual_seed(0)
    layer, seen = torch.nn.Linear(8, 4), set()
    layer.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    model = fabric.setup_module(layer)
    optimizer = fabric.setup_optimizers(torch.optim.SGD(model.parameters(), lr=0.1))
    losses = []
    for _ in range(2):
        loss = model(torch.ones(4, 8).to(fabric.device)).square().mean()
        fabric.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return seen, {weight.dtype for weight in model.parameters()}, losses


@pytest.mark.tpu("2x1", min_ranks=2)
def test_true_half_precision_computes_in_it_on_float32_shards(tmp_path):
    for computed, kept, (first, second) in on_every_rank(_train, tmp_path, strategy="xla_fsdp", precision="bf16-true"):
        assert (computed, kept) == ({torch.bfloat16}, {torch.float32})
        assert 0 < second < first
