from tests_pytorch.helpers.launched import WithData, launched_trainer, needs_fork


@needs_fork
def test_copy_that_was_trained_comes_back(tmp_path, monkeypatch):
    model = WithData()
    launched_trainer(tmp_path, monkeypatch, devices=2).fit(model)
    assert model.layer.bias != 0, "untrained"
