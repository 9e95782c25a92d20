"""examples/generate.py, with a small model that has random weights."""

import importlib

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch import Callback
from support.commands import ROOT
from tests_fabric.helpers.slowness import catch_slowness
from tests_pytorch.helpers.xla import note, notes, tpu_trainer, world_size

END = 1


class Compilations(Callback):
    def on_validation_end(self, *_):
        import torch_xla.debug.metrics as metrics

        note(".", "graphs", metrics.counter_value("UncachedCompile"))


@pytest.mark.tpu("2x1", min_ranks=2)
def test_it_writes_what_hugging_face_does_in_a_fixed_number_of_graphs(tmp_path, monkeypatch):
    from transformers import GPT2Config, GPT2LMHeadModel

    monkeypatch.syspath_prepend(ROOT / "examples")
    example, take = importlib.import_module("generate"), catch_slowness(tmp_path)
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2, initializer_range=1.0, eos_token_id=END)
    model, prompts = GPT2LMHeadModel(config).eval(), torch.randint(2, 30, (8 * world_size(), 5))
    mask = (torch.arange(5) >= torch.arange(len(prompts))[:, None] % 3).long()
    loader, graphs = DataLoader(list(zip(prompts, mask, strict=True)), batch_size=4), []
    for count in (6, 18):
        expected = model.generate(prompts, attention_mask=mask, max_new_tokens=count, pad_token_id=END)[:, 5:]
        tpu_trainer(tmp_path, callbacks=Compilations()).validate(writer := example.Writer(model, count), loader)
        assert torch.cat(writer.outputs).tolist() == expected.tolist()
        graphs.append(notes(".", "graphs")[0])
    assert graphs[1] <= graphs[0]
    assert take() == []

    monkeypatch.setattr(example, "generate", lambda it, rows, *_: it.generate(rows, min_new_tokens=6, max_new_tokens=6))
    tpu_trainer(tmp_path).validate(example.Writer(model, 6), loader)
    assert "graphs within one step" in "".join(take())
