"""Fine-tunes a language model that is sharded over the chips of a TPU host.

Only the strategy sets this apart from a script for one device. The model is SmolLM2-135M-Instruct, by Hugging Face. The
questions are generated here.
"""

import argparse

import torch
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import XLASPMDStrategy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 24  # of every row, since each new shape costs a compilation


class Decoder(L.LightningModule):
    def __init__(self, layers: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = None

    def configure_model(self) -> None:
        if self.network is None:
            config = AutoConfig.from_pretrained(MODEL, num_hidden_layers=self.hparams.layers, use_cache=False)
            self.network = AutoModelForCausalLM.from_pretrained(MODEL, config=config, dtype=torch.float32).train()

    def loss(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        # Given no mask of four dimensions, transformers reads from the device in every step
        mask = torch.full((1, 1, LENGTH, LENGTH), -1e9, device=self.device).triu(1)
        return self.network(**batch, attention_mask=mask).loss

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        self.log("train_loss", loss := self.loss(batch), prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


def sums(count: int) -> list[dict[str, torch.Tensor]]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="right")
    texts = [f"What is {a} plus {b}? It is {a + b}." for a, b in torch.randint(100, (count, 2)).tolist()]
    rows = tokenizer(texts, padding="max_length", max_length=LENGTH, return_tensors="pt")
    labels = rows.input_ids.masked_fill(rows.attention_mask == 0, -100)
    return [{"input_ids": ids, "labels": its} for ids, its in zip(rows.input_ids, labels, strict=True)]


def main(arguments: list[str] | None = None) -> L.Trainer:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30, help="of the model's 30. Further ones start untrained")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8, help="for all chips together")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--tensor-parallel-size", type=int, default=1)
    parser.add_argument("--replicated", action="store_true", help="keep the whole model on each chip, to compare")
    options = parser.parse_args(arguments)

    L.seed_everything(0)
    strategy = XLASPMDStrategy(
        tensor_parallel_size=options.tensor_parallel_size,
        tensor_parallel_rules={"gate_proj.weight": 0, "up_proj.weight": 0, "down_proj.weight": 1},
        activation_checkpointing_policy={LlamaDecoderLayer},
    )
    trainer = L.Trainer(
        accelerator="tpu",
        strategy="xla" if options.replicated else strategy,
        max_epochs=1,
        gradient_clip_val=1,
        log_every_n_steps=1,
        logger=CSVLogger("."),
        callbacks=ModelCheckpoint(save_weights_only=True),
    )
    batch_size = max(1, options.batch_size // trainer.world_size)
    loaders = (DataLoader(sums(steps * options.batch_size), batch_size) for steps in (options.steps, 1))
    trainer.fit(Decoder(options.layers, options.lr), *loaders)
    print(f"Validation loss: {trainer.callback_metrics['val_loss']:.3f}")
    print(f"Checkpoint: {trainer.checkpoint_callback.best_model_path}")
    return trainer


if __name__ == "__main__":
    main()
