"""A script that makes the graphs of the fixes, in one launch for each argument."""

import sys

import torch
import torch.distributed as dist
import torchmetrics
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import lightning as L
from lightning.fabric.strategies import XLAFSDPStrategy
from lightning.pytorch.callbacks import EMAWeightAveraging
from lightning.pytorch.strategies import XLAStrategy
from lightning.pytorch.utilities import grad_norm

PRECISIONS = ["32-true", "bf16-mixed", "bf16-true", "16-true"]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, *INTEGERS, torch.bool, torch.complex64]


def rows(count=512):
    return DataLoader(TensorDataset(torch.randn(count, 8), torch.randint(4, (count,))), batch_size=4)


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 4))


class Classifier(L.LightningModule):
    def __init__(self, optimizer=torch.optim.AdamW, **options):
        super().__init__()
        self.network, self.make_optimizer = network(), lambda weights: optimizer(weights, **options)

    def forward(self, batch):
        return self.network(batch[0])

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self(batch), batch[1])
        self.log("loss", loss, sync_dist=True, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("top", self(batch).max(), sync_dist=True)

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters())


class Metered(Classifier):
    def __init__(self):
        super().__init__()
        self.scores = torchmetrics.MetricCollection({
            "accuracy": torchmetrics.Accuracy("multiclass", num_classes=4, validate_args=False),
            "f1": torchmetrics.F1Score("multiclass", num_classes=4, average="macro", validate_args=False),
            "auroc": torchmetrics.AUROC("multiclass", num_classes=4, validate_args=False),
        })

    def training_step(self, batch):
        loss = super().training_step(batch)
        self.log_dict({f"m{index}": loss * index for index in range(10)}, sync_dist=True, on_epoch=True)
        for reduction in ("min", "max", "sum"):
            self.log(reduction, loss, sync_dist=True, on_epoch=True, reduce_fx=reduction)
        return loss

    def on_before_optimizer_step(self, optimizer):
        self.log_dict(grad_norm(self, 2))

    def validation_step(self, batch):
        self.scores.update(self(batch), batch[1])
        self.log_dict(self.scores)


class Elaborate(Classifier):
    """Recomputes, gathers with gradients, and has an unused layer and buffers of every kind."""

    def __init__(self):
        super().__init__(fused=True)
        self.unused = nn.Linear(2, 2)
        for index, dtype in enumerate(DTYPES):
            self.register_buffer(f"buffer{index}", torch.ones(3, dtype=dtype))

    def training_step(self, batch):
        scores = self.all_gather(checkpoint(self.network, batch[0], use_reentrant=False), sync_grads=True)
        return nn.functional.cross_entropy(scores.flatten(0, 1), self.all_gather(batch[1]).flatten())


def fit(model, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    trainer = L.Trainer(accelerator="tpu", max_epochs=1, log_every_n_steps=1, **quiet, **options)
    trainer.fit(model, rows(), rows(50))
    return trainer


def precisions():
    for precision in PRECISIONS:
        fit(Classifier(), precision=precision, sync_batchnorm=True, gradient_clip_val=1.0)


def metrics():
    fit(Metered(), strategy=XLAStrategy(pad_eval=False), callbacks=EMAWeightAveraging())


def gradients():
    fit(Elaborate(), accumulate_grad_batches=2, gradient_clip_val=1.0, gradient_clip_algorithm="value")


def line_search():
    fit(Classifier(torch.optim.LBFGS, max_iter=2, history_size=1))


def predictions():
    model = Classifier()
    fit(model).predict(model, rows(50), ckpt_path="best")


def one_device():
    fit(Classifier(), devices=1, precision="bf16-mixed")


def collectives():
    def run(fabric):
        for dtype in DTYPES:
            tensor = torch.ones(3, dtype=dtype).to(fabric.device)
            is_ordered = dtype not in (torch.bool, torch.complex64)
            fabric.all_gather(tensor)
            fabric.broadcast(tensor)
            for operation in ("sum", "mean", "min", "max") if is_ordered else ("sum",):
                fabric.all_reduce(tensor, reduce_op=operation)
            dist.broadcast(tensor, 0)
            dist.all_gather_into_tensor(tensor.new_empty(3 * fabric.world_size), tensor)
            dist.reduce_scatter_tensor(tensor, tensor.repeat(fabric.world_size))
            dist.all_reduce(tensor, dist.ReduceOp.PRODUCT if is_ordered else dist.ReduceOp.SUM)
            tensor.cpu()
        for size in (1, 2**17, 2**23):  # each size of block
            fabric.broadcast(bytes(size))
            dist.all_gather_object([None] * fabric.world_size, bytes(size // 2 + 2**20 * (size > 2**17)))

    L.Fabric(accelerator="tpu").launch(run)


def train(fabric):
    model = fabric.setup_module(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))
    optimizer = fabric.setup_optimizers(torch.optim.AdamW(model.parameters(), eps=1e-3))
    for inputs, labels in fabric.setup_dataloaders(rows()):
        loss = nn.functional.cross_entropy(model(inputs), labels)
        fabric.backward(loss)
        fabric.clip_gradients(model, optimizer, max_norm=1.0)
        mean = fabric.all_reduce(loss)
        optimizer.step()
        optimizer.zero_grad()
        mean.item()


def fabric():
    for precision in PRECISIONS:
        L.Fabric(accelerator="tpu", precision=precision).launch(train)


def fsdp():
    for precision, is_pinned in (("32-true", True), ("32-true", False), ("bf16-true", False)):
        strategy = XLAFSDPStrategy(auto_wrap_policy={nn.Linear}, pin_layout_in_collective_ops=is_pinned)
        L.Fabric(accelerator="tpu", strategy=strategy, precision=precision).launch(train)


if __name__ == "__main__":
    L.seed_everything(0)
    for name in sys.argv[1:]:
        globals()[name]()
