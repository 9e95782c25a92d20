import pandas as pd
import pytest
import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MSE
from neuralforecast.models import MLP

from tests_libraries.comparison import ROWS, compare, waves, weights


@pytest.mark.tpu
def test_fit_and_predict():
    def script(setup):
        table = pd.DataFrame(waves(ROWS, 10)).stack().rename_axis(["unique_id", "ds"]).reset_index(name="y")
        model = MLP(
            h=2,
            input_size=4,
            hidden_size=8,
            loss=MSE(),
            max_steps=3,
            val_check_steps=3,
            batch_size=setup.batch_size,
            valid_batch_size=4,
            windows_batch_size=None,  # every window, and not a random few
            learning_rate=setup.lr,
            optimizer=torch.optim.SGD,
            **setup.options,
        )
        forecaster = NeuralForecast([model], freq=1)
        forecaster.fit(table, val_size=2)
        (trained,) = forecaster.models
        return {
            "loss": trained.metrics["ptl/val_loss"],
            "forecasts": forecaster.predict()[["unique_id", "ds", "MLP"]].to_numpy(),
            "weights": weights(trained),
        }

    result = compare(script)
    assert len(result["forecasts"]) == 2 * ROWS
    assert len(result["logged"]["train_loss_step"]) == 3
