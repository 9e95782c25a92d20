import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint
from tests_libraries.comparison import ROWS, compare, weights
from tests_libraries.rows import NotingModel, row, take_rows


@pytest.mark.tpu
@pytest.mark.parametrize("workers", [0, 2])
def test_training_resumes_at_the_exact_batch(workers):
    dataset = [row(number) for number in range(8 * ROWS)]

    def script(setup):
        class Data(L.LightningDataModule):
            def train_dataloader(self):
                sampler = StatefulDistributedSampler(dataset, self.trainer.world_size, self.trainer.global_rank)
                return StatefulDataLoader(dataset, setup.batch_size, sampler=sampler, num_workers=workers)

        whole, resumed = NotingModel(setup.lr), NotingModel(setup.lr)
        saver = ModelCheckpoint(".", "{step}", every_n_train_steps=3, save_top_k=-1)
        L.Trainer(max_epochs=1, callbacks=saver, **setup.options).fit(whole, Data())
        rows = take_rows()
        trainer = L.Trainer(max_epochs=1, enable_checkpointing=False, **setup.options)
        trainer.fit(resumed, Data(), ckpt_path="step=3.ckpt")
        return {"rows": rows, "resumed rows": take_rows(), "weights": weights(whole), "resumed": weights(resumed)}

    result = compare(script)
    assert result["resumed rows"] == {step: result["rows"][step] for step in range(3, 8)}
    torch.testing.assert_close(result["resumed"], result["weights"])
