import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, default_data_collator

import lightning as L
from tests_libraries.comparison import ROWS, compare, weights


def base_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(num_hidden_layers=2, initializer_range=0.3, use_cache=False, **sizes)
    LlamaForCausalLM(config).save_pretrained("base")
    return LlamaForCausalLM.from_pretrained("base")


def with_adapters(reentrant):
    model = base_model()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    config = LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=8, target_modules=["q_proj", "v_proj"])
    return get_peft_model(model, config).train()


def texts(batch_size):
    tokens = torch.randint(32, (ROWS, 8), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "attention_mask": torch.ones_like(row), "labels": row} for row in tokens]
    return DataLoader(rows, batch_size, collate_fn=default_data_collator)


def saved_and_loaded(model):
    model.save_pretrained("adapters")
    return PeftModel.from_pretrained(base_model(), "adapters")


class LanguageModel(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.model, self.lr = with_adapters(reentrant=False), lr

    def training_step(self, batch):
        loss = self.model(**batch).loss
        self.log("loss", loss, batch_size=len(batch["labels"]))
        return loss

    def predict_step(self, batch):
        return self.model(input_ids=batch["input_ids"])

    def configure_optimizers(self):
        return torch.optim.SGD([parameter for parameter in self.parameters() if parameter.requires_grad], self.lr)


@pytest.mark.tpu
def test_lora_with_gradient_checkpointing_in_a_trainer():
    def script(setup):
        module = LanguageModel(setup.lr)
        trainer = L.Trainer(max_epochs=3, **setup.options)
        trainer.fit(module, texts(setup.batch_size))
        loss = trainer.callback_metrics["loss"]
        logits = [output.logits for output in trainer.predict(module, texts(6))]
        return {"loss": loss, "logits": logits, "weights": weights(saved_and_loaded(module.model))}

    assert len(compare(script)["logged"]["loss"]) == 3


@pytest.mark.tpu
def test_lora_with_reentrant_checkpointing_in_fabric():
    def script(setup):
        def train(fabric, model):
            optimizer = torch.optim.SGD(model.parameters(), setup.lr)
            model, optimizer = fabric.setup(model, optimizer)
            loader = fabric.setup_dataloaders(texts(setup.batch_size))
            for _ in range(3):
                for batch in loader:
                    optimizer.zero_grad()
                    loss = model(**batch).loss
                    fabric.backward(loss)
                    optimizer.step()
            return fabric.all_reduce(loss.detach()).item()

        model = with_adapters(reentrant=True)
        loss = L.Fabric(**setup.hardware).launch(train, model)
        return {"loss": loss, "weights": weights(saved_and_loaded(model))}

    compare(script)
