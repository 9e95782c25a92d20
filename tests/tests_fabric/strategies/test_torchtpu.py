import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from tests_fabric.helpers.torchtpu import ROWS, Tied, adam, saved_devices, trained_on_cpu


@pytest.mark.stock("'cpu' == 'tpu'|Requirement 'torch_xla")
@pytest.mark.tpu
@pytest.mark.parametrize("accelerator", ["auto", "tpu"])
def test_one_chip_trains_tied_weights_as_a_cpu_does(accelerator, tmp_path):
    fabric, model = Fabric(accelerator=accelerator, devices=1), Tied()
    model, optimizer = fabric.setup(model, adam(model))
    for _ in range(3):
        optimizer.zero_grad()
        fabric.backward((model(rows := fabric.to_device(ROWS)) - rows).square().mean())
        optimizer.step()
    fabric.save(tmp_path / "a.pt", {"model": model, "optimizer": optimizer})

    assert model.module[0].weight.device.type == "tpu"
    assert saved_devices(tmp_path / "a.pt") == {"cpu"}
    torch.testing.assert_close(torch.load(tmp_path / "a.pt")["model"], trained_on_cpu(3))


@pytest.mark.tpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "bf16-true"])
def test_half_precision_takes_effect(precision):
    fabric, seen = Fabric(accelerator="tpu", devices=1, precision=precision), []
    (model := Tied()).register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    fabric.setup(model)(fabric.to_device(ROWS))
    assert seen == [torch.bfloat16]


@pytest.mark.tpu
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 3}, "'auto', 1 or 4"),
        ({"strategy": "xla_fsdp"}, "use `ModelParallelStrategy`"),
        ({"strategy": "dp"}, "can't run on TorchTPU"),
    ],
)
def test_what_torchtpu_lacks_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Fabric(accelerator="tpu", **options)


@pytest.mark.tpu
def test_two_backends_are_refused(monkeypatch):
    monkeypatch.setattr("lightning.fabric.accelerators.xla._XLA_AVAILABLE", True)
    with pytest.raises(RuntimeError, match="Both `torch-xla` and `torch-tpu` are installed.* Uninstall one"):
        Fabric(accelerator="auto")


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu
def test_isolate_rng_covers_the_chip():
    device = Fabric(accelerator="tpu", devices=1).to_device(ROWS).device
    states = _collect_rng_states()
    first = torch.rand(4, device=device).cpu()
    _set_rng_states(states)
    assert torch.equal(torch.rand(4, device=device).cpu(), first)
