import shutil
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import lightning
from lightning.fabric import Fabric
from lightning_tpu.emulator import EmulatorError
from support.commands import CLI, ROOT, run, run_script

REFUSED = {
    "a CPU tensor": lambda ones: dist.all_reduce(ones.cpu()),
    "reduce": lambda ones: dist.reduce(ones, 0),
    "coalesced": lambda ones: dist.all_reduce_coalesced([ones, ones]),
    "monitored barrier": lambda ones: dist.monitored_barrier(),
    "unequal shapes": lambda ones: dist.all_gather([ones.repeat(2)] * dist.get_world_size(), ones),
}


def _refusals(fabric):
    found = []
    for name, call in {**REFUSED, "sum": dist.all_reduce}.items():
        try:
            call(torch.ones(2, device=fabric.device))
        except Exception:
            found.append(name)
    return found


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=pytest.mark.emulated(size)) for name, size in (("real", "1x1"), ("ours", "2x1"))]
)
def test_both_groups_refuse_the_same(group):
    assert Fabric(accelerator="tpu", strategy="ddp").launch(_refusals) == list(REFUSED)


def _subgroups(fabric):
    group, _ = dist.new_subgroups(2)
    dist.all_reduce(total := torch.ones((), device=fabric.device), group=group)
    return total.item()


@pytest.mark.emulated("4x1")
def test_the_stand_in_makes_only_the_subgroups_that_torchtpu_can():
    assert Fabric(accelerator="tpu").launch(_subgroups) == 2
    with pytest.raises(RuntimeError, match="no group of 3 ranks among 4"):
        Fabric(accelerator="tpu").launch(lambda _: dist.new_group([0, 1, 2]))
    with pytest.raises(EmulatorError, match="Not every rank has joined a group of 2"):
        Fabric(accelerator="tpu").launch(lambda _: dist.new_group([0, 1], timedelta(seconds=2)))


SHARDED = """
import lightning as L
from lightning.fabric.strategies import ModelParallelStrategy

fabric = L.Fabric(accelerator="tpu", strategy=ModelParallelStrategy(lambda model, mesh: model, 2, 1))
fabric.launch()
fabric.print("RESULT", fabric.all_reduce(1, reduce_op="sum").item())
"""


@pytest.mark.emulated
def test_ranks_that_rank_zero_starts_meet_whatever_the_host_has_set():
    assert "RESULT 2" in run_script(SHARDED, "2x1", TORCH_TPU_DEVICES_PER_HOST="2")


@pytest.mark.emulated
def test_chips_that_torchtpu_does_not_find_are_named():
    Path("bus/0").mkdir(parents=True)
    Path("bus/0/uevent").write_text("PCI_ID=1AE0:005E\n")
    start = "from lightning_tpu import chips; chips.PCI_DEVICES = chips.Path('bus'); import lightning as L"
    output = run_script(f"{start}; L.Trainer(accelerator='tpu')", status=1)
    assert "This host has 1 TPU chips, but TorchTPU finds none" in output
    assert "install lightning-tpu with torch_xla" in output


@pytest.mark.emulated
def test_a_lightning_without_the_fixes_is_refused_and_does_not_train_on_the_cpu(tmp_path):
    shutil.copytree(Path(lightning.__file__).parent, tmp_path / "lightning")
    file = tmp_path / "lightning/pytorch/trainer/trainer.py"
    file.write_text(file.read_text().replace("trainer predict stage", "another text"))
    output = run_script("import lightning as L; L.Trainer(accelerator='cpu'); L.Trainer()", "2x1", status=1)
    assert "Run `pip install 'lightning>=" in output


STANDALONE = """
import torch, lightning_fabric, pytorch_lightning
from pytorch_lightning.demos.boring_classes import BoringModel

trainer = pytorch_lightning.Trainer(max_steps=2, barebones=True)
trainer.fit(BoringModel())
total = lightning_fabric.Fabric().launch(lambda fabric: fabric.all_reduce(torch.ones(()), reduce_op="sum"))
libraries = open("/proc/self/maps").read()
print("RESULT", trainer.global_step, trainer.strategy.root_device, total.item(), "libtpu.so" in libraries)
"""


@pytest.mark.emulated
def test_the_standalone_packages_find_the_chips_and_libtpu_never_loads(tmp_path):
    (tmp_path / "libtpu.so").write_text("which would fail to load")
    (tmp_path / "libtpu.py").write_text(
        "import os\n"
        "def get_library_path(): return os.path.abspath('libtpu.so')\n"
        "def configure_library_path(): os.environ['TPU_LIBRARY_PATH'] = get_library_path()\n"
        "configure_library_path()\n"
    )
    assert "RESULT 2 tpu:0 2.0 False" in run_script(STANDALONE, "2x1")


@pytest.mark.emulated
def test_the_doctor_checks_the_three_reports_and_the_operators():
    output = run(CLI, "emulate", "2x1", "--", CLI, "doctor", "--check")
    assert "TPU chips: 2" in output
    assert output.count("| passed") == 5


def test_the_emulator_refuses_what_torchtpu_cannot_run_on():
    assert "does not run on TPU v2 or v3" in run(CLI, "emulate", "v3-8", "--", sys.executable, "-V", status=2)


def test_the_list_without_libtpu_holds_every_other_requirement():
    from importlib.metadata import requires

    import tomllib
    from packaging.requirements import Requirement

    project = tomllib.loads((ROOT / "torchtpu/pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *sum(project["optional-dependencies"].values(), []), *requires("torch-tpu")]
    lines = Path(ROOT, "torchtpu/without-libtpu.txt").read_text().splitlines()
    listed = {Requirement(line).name for line in lines if not line.startswith("#")}
    assert {Requirement(line).name for line in wanted} - listed == {"libtpu", "lightning-tpu", "torch-tpu"}


FREEING = """
import torch, torch.nn.functional as F
for step in range(600):
    points = torch.stack([torch.linspace(-0.97, 0.97, 7), torch.zeros(7)], -1)
    grid = points.view(1, 1, 7, 2).to("tpu").requires_grad_()
    phase = (grid + 1).remainder(4)
    folded = torch.where(grid.abs() <= 1, grid, torch.where(phase < 2, phase - 1, 3 - phase))
    image, mode = torch.arange(4.0).repeat(1, 1, 3, 1).to("tpu"), ("bilinear", "bicubic")[step % 2]
    F.grid_sample(image, folded, mode, "reflection", step % 4 > 1).sum().backward()
    grid.grad[..., 0].cpu()
print("RESULT", step)
"""


@pytest.mark.emulated
@pytest.mark.time_limit(90)
def test_freeing_buffers_that_are_in_use_does_not_stall_the_plugin():
    assert "RESULT 599" in run_script(FREEING, "1x1")
