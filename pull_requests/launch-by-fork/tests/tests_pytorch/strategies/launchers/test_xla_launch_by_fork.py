import threading

from tests_pytorch.helpers.launched import WithData, launched_trainer, needs_fork


@needs_fork
def test_job_reaches_the_worker_unpickled(tmp_path, monkeypatch):
    model = WithData()
    model.lock = threading.Lock()
    launched_trainer(tmp_path, monkeypatch).fit(model)
    assert model.layer.bias != 0
