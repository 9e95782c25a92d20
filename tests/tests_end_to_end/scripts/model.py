"""The script itself, which knows nothing of ranks but for DDP's habits, and what is compared of a run."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import torch
from torchmetrics import CatMetric, MeanSquaredError

from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tests_end_to_end.scripts.loaders import loader_for, numbers_of


def in_order(values):
    """Depends on the order of the values, and on their number."""
    values = torch.as_tensor(values).cpu().flatten()
    return float((values * torch.arange(1, len(values) + 1).sqrt()).sum() / 10)


class Model(LightningModule):
    def __init__(self, script):
        super().__init__()
        self.script, self.layer = script, torch.nn.Linear(2, 1)
        self.options = {"sync_dist": script.habit == "sync_dist"}
        self.error, self.outputs = MeanSquaredError(), CatMetric(nan_strategy="disable")
        self.rows, self.lists, self.by_row, self.total, self.last = [], defaultdict(list), {}, 0, None
        self.register_buffer("sum", torch.zeros(()), persistent=False)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.2)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": self.monitor()}

    def monitor(self):
        name = "error_epoch" if self.script.logs_steps else "error"
        return name + "/dataloader_idx_0" * (len(self.script.evaluation) > 1)

    def train_dataloader(self):
        return loader_for(self.script.training)

    def val_dataloader(self):
        return list(map(loader_for, self.script.evaluation))

    test_dataloader = predict_dataloader = val_dataloader

    def forward(self, batch):
        return self.layer(batch["inputs"])[:, 0]

    def training_step(self, batch):
        with Path(self.trainer.default_root_dir, f"rows-{self.global_rank}").open("a") as file:
            print(json.dumps(numbers_of(batch)), file=file)
        loss, values = self.train_on(batch)
        for name, (value, reduction) in values.items():
            self.log(name, value, reduce_fx=reduction, on_epoch=True, batch_size=len(batch["number"]), **self.options)
        return loss

    def train_on(self, batch):
        first = numbers_of(batch)[0]
        if self.script.skips and first % 4 == 1:
            return None, {}
        loss = (self(batch) - batch["target"]).square().mean()
        return loss, {"loss": (loss, "mean"), **({"rare": (loss + 2, self.script.reduction)} if first % 3 else {})}

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        outputs, numbers = self(batch), numbers_of(batch)
        error = (outputs - batch["target"]).square().mean()
        options = {"batch_size": len(numbers), "on_step": self.script.logs_steps, "on_epoch": True, **self.options}
        self.log("error", error, **options)
        if numbers[0] % 3:
            self.log("seldom", error, reduce_fx=self.script.reduction, **options)
        if self.script.habit == "gather in the step":
            outputs = self.all_gather(outputs).reshape(-1)
        self.collect(outputs, batch, dataloader_idx)
        return outputs

    test_step = validation_step

    def collect(self, outputs, batch, loader):
        way, numbers = self.script.collecting, numbers_of(batch)
        if way in ("list", "late"):
            self.rows.append(outputs)
        if way == "lists":
            self.lists[loader, numbers[0] % 2].append(outputs)
        if way == "by row":
            self.by_row[loader, numbers[0]] = outputs
        if way == "number" or (way == "late" and numbers[0] > self.script.ranks):
            self.total += sum(numbers)
        if way == "tensor":
            self.sum += outputs.sum()
        if way == "metric":
            self.error.update(outputs, batch["target"])
            self.outputs.update(outputs)
        if way == "overwritten":
            self.last = outputs

    def on_validation_epoch_end(self):
        found = [*self.rows, *(each for its in self.lists.values() for each in its), *self.by_row.values()]
        found += [self.outputs.compute().reshape(-1)] if self.script.collecting == "metric" else []
        found += [] if self.last is None else [self.last]
        if found:
            whole = torch.cat([each.cpu() for each in found])
            whole = self.all_gather(whole) if self.script.habit == "gather at the end" else whole
            self.log("collected", in_order(whole), reduce_fx=self.script.reduction, **self.options)
        self.log("total", self.total / 10 + self.sum.item(), reduce_fx=self.script.reduction, **self.options)
        if self.script.collecting == "metric":
            self.log("metric", self.error)
        for each in (self.rows, self.lists, self.by_row):
            each.clear()
        self.outputs.reset()
        self.total, self.sum = 0, torch.zeros_like(self.sum)

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return self(batch)


class Collector(Callback):
    def on_validation_epoch_start(self, trainer, module):
        self.outputs = []

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx, dataloader_idx=0):
        self.outputs += outputs.tolist()

    def on_validation_epoch_end(self, trainer, module):
        module.log("in the callback", in_order(self.outputs))


def run(script, folder, model_class=Model, **hardware):
    seed_everything(script.seed, verbose=False)
    model = model_class(script)
    best = ModelCheckpoint(folder, "{epoch}", monitor=model.monitor())
    trainer = Trainer(
        default_root_dir=folder,
        logger=CSVLogger(folder, name="", version=""),
        callbacks=[best, *[Collector()] * (script.collecting == "callback")],
        max_epochs=2,
        accumulate_grad_batches=script.accumulation,
        num_sanity_val_steps=2 * (script.seed % 4 == 0 and script.collecting != "overwritten"),
        log_every_n_steps=1 + script.seed % 2,
        enable_progress_bar=False,
        enable_model_summary=False,
        **hardware,
    )
    trainer.fit(model)
    found = {"weights": model.state_dict(), "monitored": dict(trainer.callback_metrics)}
    found["learning rate"] = trainer.optimizers[0].param_groups[0]["lr"]
    found["best"] = {Path(best.best_model_path).name: torch.load(best.best_model_path)["state_dict"]}
    seed_everything(script.seed, verbose=False)
    if script.last_stage == "test":
        found["results"] = trainer.test(model, verbose=False)
    elif script.last_stage == "predict":
        found["results"] = trainer.predict(model)
    return found


def logged_rows(folder):
    with Path(folder, "metrics.csv").open(newline="") as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
