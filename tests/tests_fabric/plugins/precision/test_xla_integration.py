import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank


class Probe(torch.nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        self.seen = (self.weight.dtype, hidden.dtype, torch.zeros(1, device=x.device).dtype)
        return hidden


def _dtypes(fabric):
    model = fabric.setup(Probe(2, 2))
    output = model(torch.ones(1, 2, device=fabric.device))
    return *model.seen, output.dtype, torch.get_default_dtype()


@pytest.mark.stock("not supported in XLA|wrong types")
@pytest.mark.tpu
@pytest.mark.parametrize(
    ("precision", "weights", "compute"),
    [
        ("bf16-mixed", torch.float32, torch.bfloat16),
        ("bf16-true", torch.bfloat16, torch.bfloat16),
        ("16-true", torch.float16, torch.float16),
    ],
)
def test_xla_precision(precision, weights, compute, tmp_path):
    for seen in on_every_rank(_dtypes, tmp_path, precision=precision):
        assert seen == (weights, compute, weights, torch.float32, torch.float32), "wrong types"
