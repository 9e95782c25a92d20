"""What each host runs in ``test_pods.py``. It prints a report of what its main process ends up with."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.xla import Regression, points, tpu_trainer

MAIN_PID = os.getpid()


class Model(Regression):
    def on_validation_epoch_end(self):
        self.log("rank", float(self.global_rank), rank_zero_only=True)

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch, batch_idx):
        return batch

    def on_train_batch_start(self, batch, batch_idx):
        if self.global_step == 3 and self.global_rank == 3:
            if sys.argv[1] == "failure":
                raise ValueError("rank 3 fails")
            if sys.argv[1] == "preemption":
                os.kill(MAIN_PID, signal.SIGTERM)


class Writer(BasePredictionWriter):
    def write_on_batch_end(self, trainer, pl_module, prediction, batch_indices, batch, batch_idx, dataloader_idx):
        with open("batches.txt", "a") as file:
            print(batch_idx, prediction.tolist(), file=file)

    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        Path("written.json").write_text(json.dumps(torch.cat(predictions).tolist()))


def stages():
    logger = CSVLogger(".")

    def build(epochs):
        checkpoint = ModelCheckpoint("checkpoints", "{epoch}-{rank}", monitor="val_loss", save_last=True)
        callbacks = [checkpoint, Writer("batch_and_epoch")]
        return tpu_trainer(".", logger=logger, callbacks=callbacks, enable_checkpointing=True, max_epochs=epochs)

    trainer = build(2)
    loader = DataLoader(points(8 * trainer.num_devices), batch_size=2)
    trainer.fit(Model(), loader, loader)
    trainer, model = build(3), Model()
    trainer.fit(model, loader, loader, ckpt_path="last")
    (scores,) = trainer.test(model, loader, ckpt_path="best", verbose=False)
    predictions = trainer.predict(model, DataLoader(torch.arange(37), batch_size=3), return_predictions=True)
    return {
        **scores,
        "resumed_step": trainer.global_step,
        "weights": model.layer.weight.tolist(),
        "log_dir": logger.log_dir,
        "best": os.path.basename(trainer.checkpoint_callback.best_model_path),
        "predictions": torch.cat(predictions).tolist(),
    }


def until_stopped():
    trainer = tpu_trainer(".", max_epochs=-1, callbacks=OnExceptionCheckpoint("."), enable_checkpointing=True)
    try:
        trainer.fit(Model(), DataLoader(points(400)))
    except BaseException as error:
        saved = torch.load("on_exception.ckpt", weights_only=True) if sys.argv[1] == "preemption" else {}
        ending = f"{type(error).__name__}: {error}"
        return {"error": ending, "step": trainer.global_step, "saved_step": saved.get("global_step")}


if __name__ == "__main__":
    os.write(1, f"REPORT {json.dumps(stages() if sys.argv[1] == 'stages' else until_stopped())}\n".encode())
