import collections
import dataclasses
import enum

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import BasePredictionWriter
from tests_pytorch.helpers.xla import tpu_trainer


class Collects(BasePredictionWriter):
    rows = ()

    def write_on_batch_end(self, trainer, pl_module, prediction, *_):
        self.rows = (*self.rows, prediction)


@pytest.mark.stock("return_predictions|pickle")
@pytest.mark.tpu
def test_predictions_of_classes_made_in_functions(tmp_path):
    @dataclasses.dataclass
    class Early:
        row: torch.Tensor

    class Model(LightningModule):
        def predict_step(self, batch, batch_idx):
            class Late(collections.namedtuple("Late", "early")):
                def doubled(self):
                    return 2 * self.early.row.item()

            return Late(Early(batch))

    writer = Collects("batch")
    returned = tpu_trainer(tmp_path, callbacks=writer).predict(Model(), DataLoader(range(6)), return_predictions=True)
    for predictions in (returned, writer.rows):
        assert [prediction.doubled() for prediction in predictions] == [0, 2, 4, 6, 8, 10]
        assert all(type(prediction.early) is Early for prediction in predictions)


def _broadcast(fabric):
    calls = []

    class Kind(enum.Enum):
        ONE = 1

    @dataclasses.dataclass
    class Message:
        kind: Kind
        tensor: torch.Tensor

        def call(self):
            calls.append(self.kind)

    own = Message(Kind.ONE, torch.tensor(fabric.global_rank + 1).to(fabric.device))
    received = fabric.broadcast(own)
    assert (received.kind.name, received.tensor.item(), received.tensor.is_xla) == ("ONE", 1, True)
    own.call()
    assert calls == [Kind.ONE], "sending a class has changed its methods"
    return own


@pytest.mark.stock("pickle")
@pytest.mark.tpu("2x1")
def test_broadcast_and_result_of_a_class_made_in_the_worker():
    result = Fabric(accelerator="tpu").launch(_broadcast)
    assert (type(result).__name__, result.kind.name, result.tensor.item()) == ("Message", "ONE", 1)
