import pytest
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

import lightning as L
from tests_libraries.comparison import ROWS, compare, weights
from tests_libraries.rows import NotingModel, row, take_rows


@pytest.mark.tpu
@pytest.mark.parametrize("workers", [0, 2])
def test_each_row_goes_to_one_rank(workers):
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            dataset = StreamingDataset("chunks", shuffle=True, drop_last=True)
            return StreamingDataLoader(dataset, batch_size=2, num_workers=workers)

    def script(setup):
        chunks = Cache("chunks", chunk_size=2)
        for number in range(ROWS):
            chunks[number] = row(number)
        chunks.done()
        chunks.merge()

        model = NotingModel(setup.lr)
        trainer = L.Trainer(max_epochs=2, accumulate_grad_batches=setup.batch_size // 2, **setup.options)
        trainer.fit(model, Data())
        return {"rows": take_rows(), "weights": weights(model)}

    assert compare(script)["rows"] == {0: list(range(ROWS)), 1: list(range(ROWS))}
