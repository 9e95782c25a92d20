import pytest

from lightning.pytorch.profilers import PyTorchProfiler
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


@pytest.mark.stock("Kineto|pickle|hangs|process pool")
@pytest.mark.tpu(min_ranks=2)
def test_pytorch_profiler_writes_rank_zeros_report(tmp_path):
    trainer = tpu_trainer(tmp_path, max_epochs=1, profiler=PyTorchProfiler(tmp_path, "report"))
    trainer.fit(Regression(), tpu_batches(8))
    assert trainer.global_step == 8
    assert any("training_step" in path.read_text() for path in tmp_path.glob("fit-report*.txt"))
    assert list(tmp_path.glob("*.pt.trace.json"))
