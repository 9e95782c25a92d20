"""Generates text in a validation step, with a few graphs however many tokens there are.

Run: python examples/generate.py [TOKENS]. Hugging Face's `generate` makes its tensors a token longer each time, and a
TPU compiles again for each new shape. Here the tensors have their full size from the start.
"""

import sys

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

import lightning as L

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The sun rises in the", "Once upon a time", "A TPU is", "My favourite colour is"]


def generate(model, prompts, mask, new_tokens, end_token):
    """Picks the likeliest tokens. The prompts are padded on the left, and a row that has ended repeats its end."""
    cache = StaticCache(model.config, max_cache_len=prompts.shape[1] + new_tokens)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    mask = torch.nn.functional.pad(mask, (0, new_tokens), value=1)  # the model itself hides what is still to come
    output = prompts.new_full((len(prompts), new_tokens), end_token)
    tokens, has_ended = prompts, prompts.new_zeros((len(prompts), 1), dtype=torch.bool)
    column = prompts.new_zeros(1)  # as a Python number, it would be part of the graph
    for _ in range(new_tokens):
        logits = model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        tokens = logits[:, -1:].argmax(-1).masked_fill(has_ended, end_token)
        output = output.index_copy(1, column, tokens)
        has_ended, positions, column = has_ended | (tokens == end_token), positions[:, -1:] + 1, column + 1
        if output.is_xla:
            import torch_xla

            torch_xla.sync()  # or all tokens would be one long graph
        if has_ended.all():
            break
    return output


class Writer(L.LightningModule):
    def __init__(self, model, new_tokens):
        super().__init__()
        self.model, self.new_tokens = model, new_tokens

    def on_validation_start(self):
        self.outputs = []

    def validation_step(self, batch):
        self.outputs.append(generate(self.model, *batch, self.new_tokens, self.model.config.eos_token_id).cpu())


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    encoded = tokenizer(PROMPTS, padding="max_length", max_length=8, return_tensors="pt")  # one length for all batches
    writer = Writer(AutoModelForCausalLM.from_pretrained(MODEL), new_tokens=int(sys.argv[1]) if sys.argv[1:] else 16)
    rows = list(zip(encoded.input_ids, encoded.attention_mask, strict=True))
    L.Trainer(accelerator="tpu", logger=False).validate(writer, DataLoader(rows, batch_size=2), verbose=False)
    for prompt, tokens in zip(PROMPTS, torch.cat(writer.outputs), strict=True):
        print(repr(prompt + tokenizer.decode(tokens, skip_special_tokens=True)))
