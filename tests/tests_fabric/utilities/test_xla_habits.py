"""What scripts and libraries do on any other device."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lightning.fabric import Fabric
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from tests_fabric.helpers.xla import on_every_rank

pytestmark = pytest.mark.tpu("1x1")


def one_device():
    return Fabric(accelerator="tpu", devices=1).device


def draw(device):
    return torch.rand(4, device=device).tolist()


def _draws_after_seeds(fabric):
    return [(torch.manual_seed(seed), draw(fabric.device))[1] for seed in (0, 1, 0)]


@pytest.mark.tpu(min_ranks=2)
def test_manual_seed_governs_each_rank(tmp_path):
    ranks = on_every_rank(_draws_after_seeds, tmp_path)
    for first, other, again in ranks:
        assert first == again != other
    assert ranks[0][0] != ranks[1][0]


def test_a_seed_from_before_the_start_holds():
    torch.manual_seed(5)
    first = draw(device := one_device())
    torch.manual_seed(5)
    assert draw(device) == first


def test_a_seed_in_an_isolated_block_ends_with_it():
    device, draws = one_device(), []
    for _ in range(2):
        with torch.random.fork_rng(device_type=device.type if hasattr(torch, "tpu") else "cuda"):
            torch.manual_seed(0)
        states = _collect_rng_states()
        torch.manual_seed(0)
        _set_rng_states(states)
        draws.append(draw(device))
    assert draws[0] != draws[1]


def test_a_generator_of_the_device_repeats():
    device = one_device()
    generators = [torch.Generator(device).manual_seed(3), torch.Generator(device=device).manual_seed(3)]
    assert all(isinstance(generator, torch.Generator) for generator in [*generators, torch.default_generator])
    first, second = (
        [
            torch.randn(3, device=device, generator=generator).tolist(),
            torch.randint(99, (3,), device=device, generator=generator).tolist(),
            torch.randperm(9, device=device, generator=generator).tolist(),
            torch.multinomial(torch.ones(50, device=device), 3, generator=generator).tolist(),
            torch.empty(3, device=device).exponential_(generator=generator).tolist(),
            torch.bernoulli(torch.full((30,), 0.5, device=device), generator=generator).tolist(),
        ]
        for generator in generators
    )
    assert first == second, (first, second)


@torch.inference_mode()
def _encode(model, rows, padding):
    """Decorated before any device is used, as a library's function is."""
    return model(rows, src_key_padding_mask=padding)[:, 0]


def test_a_library_s_own_inference_mode():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    rows, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])
    right, device = _encode(model, rows, padding), one_device()
    got = _encode(model.to(device), rows.to(device), padding.to(device))
    assert not got.requires_grad
    torch.testing.assert_close(got.cpu(), right, atol=2e-2, rtol=2e-2)


VIEWS = {
    "expanded": lambda x: x[:1].expand(2, 4),
    "transposed": torch.t,
    "columns": lambda x: x[:, :2],
    "chunk": lambda x: x.chunk(2, 1)[1],
    "rows": lambda x: x[1:],
    "flat": torch.flatten,
}


def test_contiguous_copies_what_the_cpu_copies():
    def written(device):
        sources = {name: torch.zeros(2, 4, device=device) for name in VIEWS}
        for name, view in VIEWS.items():
            view(sources[name]).contiguous().add_(1)
        return {name: source.tolist() for name, source in sources.items()}

    assert written(one_device()) == written("cpu")


def test_dilated_max_pooling_trains_and_can_be_scripted():
    layer, images = nn.MaxPool2d(2, 1, dilation=2), torch.randn(1, 1, 5, 5)

    def gradient(device):
        return torch.autograd.grad(layer(x := images.to(device).requires_grad_()).square().sum(), x)[0].cpu()

    torch.testing.assert_close(gradient(one_device()), gradient("cpu"))
    if not hasattr(torch, "tpu"):  # TorchTPU's own patch of max pooling can't be scripted
        assert torch.equal(torch.jit.script(layer)(images), layer(images))


BAD_LABELS = {
    "smoothed": lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1),
    "weighted": lambda x, y: F.cross_entropy(x, y, x.new_ones(3), reduction="none").sum(),
    "negative": lambda x, y: F.cross_entropy(x, -y),
    "pixels": lambda x, y: F.cross_entropy(x.t()[None, :, :, None], y[None, :, None]),
    "nll": lambda x, y: F.nll_loss(x, y),
    "gathered": lambda x, y: x.gather(1, y[:, None]).sum(),
    "indexed": lambda x, y: x[torch.arange(2, device=x.device), y].sum(),
    "scattered": lambda x, y: (torch.zeros_like(x).scatter_(1, y[:, None], 1.0) * x).sum(),
    "embedded": lambda x, y: F.embedding(y, x.t()).sum(),
}


def test_a_label_out_of_range_makes_the_loss_nan():
    device = one_device()
    scores, labels = torch.randn(2, 3).to(device).requires_grad_(), torch.tensor([1, 3]).to(device)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert [name for name, loss in BAD_LABELS.items() if not loss(scores, labels).isnan()] == []
    assert F.one_hot(labels, 3).min() < -(2**30)
    assert F.cross_entropy(scores, labels, ignore_index=3).isfinite()


def test_recurrent_layers_take_packed_sequences():
    rows, lengths = torch.randn(3, 4, 2), [2, 4, 1]
    device = one_device()
    for layer in (nn.LSTM(2, 3, bidirectional=True), nn.GRU(2, 3)):

        def results(device, layer=layer):
            x = rows.to(device).requires_grad_()
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            output = nn.utils.rnn.pad_packed_sequence(layer.to(device)(packed)[0])[0]
            loss = output.square().sum() + layer(x)[0].square().sum()
            return output.cpu(), [grad.cpu() for grad in torch.autograd.grad(loss, [x, *layer.parameters()])]

        right = results("cpu")
        torch.testing.assert_close(results(device), right, atol=2e-2, rtol=2e-2)


def test_sparse_adam_moves_a_used_row_without_a_gradient():
    def train(get_device):
        torch.manual_seed(0)
        table, steps = nn.Embedding(4, 2, sparse=True), []
        torch.optim.SparseAdam(table.parameters())  # which gives the class its hooks, before any device is set up
        optimizer = torch.optim.SparseAdam(table.to(device := get_device()).parameters(), lr=0.1)
        optimizer.register_step_post_hook(lambda *_: steps.append(None))
        for rows, scale in (([0, 1], 1), ([1, 2], 0), ([2], 1)):
            optimizer.zero_grad()
            (table(torch.tensor(rows, device=device)).sum() * scale).backward()
            optimizer.step()
        return table.weight.cpu(), len(steps)

    torch.testing.assert_close(train(one_device), train(lambda: "cpu"))
