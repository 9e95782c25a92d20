from inspect import signature

import pytest
import torch
from darts import TimeSeries
from darts.models import NBEATSModel

from tests_libraries.comparison import ROWS, compare, waves, weights


@pytest.mark.tpu
def test_fit_predict_and_load_the_best_checkpoint():
    def script(setup):
        series = [TimeSeries.from_values(values) for values in waves(ROWS // 2, 9)]  # two windows in each
        model = NBEATSModel(
            input_chunk_length=6,
            output_chunk_length=2,
            num_stacks=2,
            num_layers=1,
            layer_widths=8,
            n_epochs=3,
            batch_size=setup.batch_size,
            optimizer_cls=torch.optim.SGD,
            optimizer_kwargs={"lr": setup.lr},
            random_state=0,
            model_name="waves",
            work_dir=".",
            save_checkpoints=True,
            pl_trainer_kwargs=setup.options,
        )
        model.fit(series, val_series=series)
        loss = model.trainer.callback_metrics["val_loss"]
        forecasts = model.predict(4, series[:11], batch_size=2)
        trust = {"trusted": True} if "trusted" in signature(NBEATSModel.load_from_checkpoint).parameters else {}
        return {
            "loss": loss,
            "forecasts": [forecast.values() for forecast in forecasts],
            "weights": weights(model.model),
            "best": weights(NBEATSModel.load_from_checkpoint("waves", ".", best=True, **trust).model),
        }

    result = compare(script)
    assert len(result["forecasts"]) == 11
    assert len(result["logged"]["val_loss"]) == 3
