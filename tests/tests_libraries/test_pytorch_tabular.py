import pandas as pd
import pytest
import torch
from pytorch_tabular import TabularModel
from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
from pytorch_tabular.models import CategoryEmbeddingModelConfig

from tests_libraries.comparison import ROWS, compare, weights


def table():
    rows = pd.DataFrame(torch.randn(ROWS, 2).numpy(), columns=["height", "width"])
    rows["colour"] = [("red", "green", "blue")[number] for number in torch.randint(3, [ROWS])]
    rows["tall"] = (rows["height"] > rows["width"]).astype(int)
    return rows


@pytest.mark.tpu
def test_fit_evaluate_and_predict():
    def script(setup):
        train, validation = table(), table()
        model = TabularModel(
            data_config=DataConfig(["tall"], continuous_cols=["height", "width"], categorical_cols=["colour"]),
            model_config=CategoryEmbeddingModelConfig(
                task="classification", layers="8", embedding_dropout=0.0, learning_rate=setup.lr
            ),
            optimizer_config=OptimizerConfig(optimizer="SGD"),
            trainer_config=TrainerConfig(
                batch_size=setup.batch_size,
                max_epochs=3,
                progress_bar="none",
                trainer_kwargs={"sync_batchnorm": True, "enable_model_summary": False},
                **setup.hardware,
            ),
            verbose=False,
        )
        model.fit(train, validation)
        monitored = dict(model.trainer.callback_metrics)
        (scores,) = model.evaluate(validation, verbose=False)
        predictions = model.predict(validation).to_numpy()
        return {"monitored": monitored, "scores": scores, "predictions": predictions, "weights": weights(model.model)}

    assert len(compare(script)["predictions"]) == ROWS
