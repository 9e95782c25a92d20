import pytest
import webdataset as wds
from torch.utils.data import DataLoader

import lightning as L
from tests_libraries.comparison import ROWS, compare, weights
from tests_libraries.rows import NotingModel, row, take_rows


@pytest.mark.tpu
@pytest.mark.parametrize("workers", [0, 2])
def test_each_shard_goes_to_one_rank(workers):
    def script(setup):
        with wds.ShardWriter("shard-%02d.tar", maxcount=2, verbose=0) as writer:
            for number in range(ROWS):
                writer.write({"__key__": str(number), "pth": row(number)})
        shards = wds.WebDataset("shard-{00..15}.tar", shardshuffle=False, nodesplitter=wds.split_by_node)
        dataset = shards.decode().map(lambda sample: sample["pth"])

        model = NotingModel(setup.lr)
        trainer = L.Trainer(max_epochs=2, accumulate_grad_batches=setup.batch_size // 2, **setup.options)
        trainer.fit(model, DataLoader(dataset, batch_size=2, num_workers=workers))
        return {"rows": take_rows(), "weights": weights(model)}

    assert compare(script)["rows"] == {0: list(range(ROWS)), 1: list(range(ROWS))}
