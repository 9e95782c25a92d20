import pandas as pd
import pytest
import torch
from pytorch_forecasting import MAE, SMAPE, NHiTS, TimeSeriesDataSet

import lightning as L
from tests_libraries.comparison import ROWS, compare, waves, weights


@pytest.mark.tpu
def test_fit_and_predict():
    def script(setup):
        table = pd.DataFrame(waves(ROWS, 8)).stack().rename_axis(["series", "time"]).reset_index(name="value")
        dataset = TimeSeriesDataSet(
            table,
            time_idx="time",
            target="value",
            group_ids=["series"],
            max_encoder_length=6,
            max_prediction_length=2,
            time_varying_unknown_reals=["value"],
        )
        model = NHiTS.from_dataset(
            dataset,
            learning_rate=setup.lr,
            optimizer="sgd",
            weight_decay=0.0,
            dropout=0.0,
            hidden_size=8,
            n_blocks=[1],
            n_layers=1,
            logging_metrics=torch.nn.ModuleList([MAE(), SMAPE()]),  # a batch's RMSE depends on the batch size
        )
        trainer = L.Trainer(max_epochs=2, num_sanity_val_steps=0, **setup.options)
        trainer.fit(model, dataset.to_dataloader(True, setup.batch_size), dataset.to_dataloader(False, 5))

        best = NHiTS.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, weights_only=False)
        prediction = best.predict(dataset, batch_size=4, return_index=True, trainer_kwargs=setup.options)
        return {
            "forecasts": prediction.output,
            "series": prediction.index["series"].tolist(),
            "weights": weights(model),
        }

    result = compare(script)
    assert result["series"] == list(range(ROWS))
    assert {"train_loss_epoch", "val_loss", "val_SMAPE"} <= result["logged"].keys()
