import pytest
import torch
from torchmetrics import functional

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank

NAMES = ["accuracy", "f1_score", "hamming_distance", "negative_predictive_value", "precision", "recall", "specificity"]


def _scores(fabric):
    predictions, target = torch.tensor([[0, 2, 1, 1, 2], [0, 1, 1, 2, 2]], device=fabric.device)
    options = {"task": "multiclass", "num_classes": 3, "validate_args": False}
    scores = {name: getattr(functional, name)(predictions, target, average="micro", **options) for name in NAMES}
    scores["by class"] = functional.accuracy(predictions, target, average="none", **options)
    scores["counts"] = functional.stat_scores(predictions, target, average="micro", **options)
    return {name: score.cpu() for name, score in scores.items()}


@pytest.mark.tpu("2x1")
@pytest.mark.stock("Value out of range")
def test_micro_averages_are_those_of_the_cpu(tmp_path):
    for scores in on_every_rank(_scores, tmp_path):
        torch.testing.assert_close(scores, _scores(Fabric(accelerator="cpu")))
