import pandas as pd
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.torch.distributions import NormalOutput
from gluonts.torch.model.simple_feedforward import SimpleFeedForwardEstimator
from gluonts.transform import ValidationSplitSampler

from tests_libraries.comparison import ROWS, compare, waves, weights


@pytest.mark.tpu
def test_a_stream_that_knows_nothing_of_ranks_is_dealt():
    def script(setup):
        # More series than an epoch takes, since the stream goes on where the last epoch left it
        start = pd.Period("2020-01-01", "D")
        series = ListDataset([{"start": start, "target": values} for values in waves(ROWS + 11, 8)], freq="D")
        estimator = SimpleFeedForwardEstimator(
            prediction_length=2,
            context_length=6,
            hidden_dimensions=[4],
            distr_output=NormalOutput(),
            lr=setup.lr / 10,
            batch_size=setup.batch_size,
            num_batches_per_epoch=setup.devices,
            train_sampler=ValidationSplitSampler(min_future=2),  # each series' last window, and not a random one
            trainer_kwargs={"max_epochs": 3, **setup.options},
        )
        return {"weights": weights(estimator.train_model(series, series).trained_net)}

    assert len(compare(script)["logged"]["val_loss"]) == 3
