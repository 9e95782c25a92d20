"""`lightning-tpu check` with the compiler, installed from a wheel."""

import os
import sys

import pytest

from lightning_tpu.check.compiler import Compiler, find_library
from lightning_tpu.targets import GIB, Target
from support.commands import ROOT, run
from tests_end_to_end.test_finetune import _downloaded  # noqa: F401
from tests_tooling.check_helpers import MODEL, _overlay, check, line_of  # noqa: F401
from tests_tooling.test_packaging import _environment_with_our_dependencies, _source_copy

pytestmark = pytest.mark.usefixtures("_overlay")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The options with which `check` uses that installation."""
    folder = tmp_path_factory.mktemp("installed")
    tools = _environment_with_our_dependencies(folder / "environment")
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", folder, _source_copy(folder / "source"))
    options = {"PYTHONPATH": str(find_library().parents[1])}
    pip = [tools / "python", "-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed"]
    run(*pip, *folder.glob("*.whl"), **options)
    assert str(folder) in run(tools / "python", "-c", "import lightning_tpu; print(lightning_tpu.__file__)", **options)
    return {"cli": tools / "lightning-tpu", "python": tools / "python", **options}


def example(name):
    return (ROOT / "examples" / name).read_text()


def test_digits_passes(installed):
    loaded = "assert 'libtpu.so' not in Path('/proc/self/maps').read_text()"
    output, report = check("v3-8", example("digits.py") + loaded, **installed)
    assert [stage["name"] for stage in report["stages"]] == ["fit", "test", "predict"]
    assert all(graph["compile_seconds"] > 0 for stage in report["stages"] for graph in stage["graphs"])
    assert "Passed: all" in output
    assert sorted(os.listdir()) == ["report.json", "script.py"]


@pytest.mark.usefixtures("_downloaded")
def test_finetune_passes(installed):
    output, report = check("v6e-4", example("finetune.py"), "fit", "--model.layers=1", steps=1, **installed)
    assert [stage["name"] for stage in report["stages"]] == ["fit", "validation in fit"]
    assert "Passed: all" in output


LARGE = """
import sys
layers, width = map(int, sys.argv[1:])

class Large(Model):
    def configure_model(self):
        self.layer = torch.nn.Sequential(torch.nn.Linear(4, width))
        self.layer += torch.nn.Sequential(*(torch.nn.Linear(width, width, device="xla") for _ in range(layers)))

make_trainer(enable_checkpointing=False).fit(Large(), rows())
"""


def adam_bytes(layers, width):
    """Weights, gradients and two moments, in float32."""
    return 4 * 4 * layers * width**2


def test_memory_is_near_the_arithmetic(installed):
    _, report = check("v5e-8", MODEL + LARGE, 8, 2048, steps=2, **installed)
    assert report["stages"][0]["memory_bytes"] == pytest.approx(adam_bytes(8, 2048), rel=0.15)


def test_a_model_that_is_too_large_fails_with_its_size(installed):
    output, report = check("v5e-8", MODEL + LARGE, 2, 2**15, status=1, **installed)
    assert adam_bytes(2, 2**15) == 32 * GIB
    assert report["stages"][0]["memory_bytes"] == pytest.approx(32 * GIB, rel=0.15)
    assert "GiB for a chip of 16 GiB" in output


FAULTY = """
import torch_xla

def run(fabric):
    numbers = torch.ones(3, dtype=torch.complex64).to(fabric.device) * 2
    torch_xla._XLAC._xla_all_reduce_inplace("sum", [numbers], 1.0, [], True)
    numbers += 1
    torch_xla.sync()
    small = torch.ones(3).to(fabric.device) * 2
    wide = torch.ones(3, dtype=torch.complex128).to(fabric.device)
    wide *= 2
    torch_xla.sync()
    tall = torch.ones(2**17, 8).to(fabric.device)
    square = (tall @ tall.t()).tanh()
    total = (square @ square @ square).sum()
    del square
    torch_xla.sync(wait=True)

class Selecting(Model):
    def training_step(self, batch):
        chosen = batch[batch[:, 0] > 0]
        return self.layer(chosen).sum()

L.Fabric(accelerator="tpu").launch(run)
counts = iter(range(1, 1000))
positives = rows(collate_fn=lambda rows: (torch.arange(50) < next(counts)).float()[:, None].repeat(1, 4))
make_trainer().fit(Selecting(), positives)
"""


def test_each_kind_of_finding_has_its_line(installed):
    output, report = check("v5e-8", MODEL + FAULTY, status=1, steps=4, **installed)
    faulty, selecting = report["stages"]
    aborted, refused, large = (graph for graph in faulty["graphs"] if graph["status"] != "compiled")
    assert (aborted["status"], aborted["line"]) == ("refused", line_of("_xla_all_reduce_inplace"))
    assert "The compiler aborted: Check failed" in output
    assert (refused["status"], refused["line"]) == ("refused", line_of("wide *= 2"))
    assert "C128 is not supported on TPU" in output
    assert (large["status"], large["line"]) == ("too large", line_of("wait=True"))
    assert large["memory_bytes"] >= 32 * GIB
    assert {graph["status"] for graph in selecting["graphs"]} == {"compiled"}
    assert f"{line_of('chosen =')}: dynamic shape [3, 1], [4, 1]" in output
    assert f"{line_of('chosen =')}: 1 graph, 1 read, CPU fallback aten::nonzero" in output


@pytest.mark.parametrize("name", ["v3-2048", "v4-8", "v4-4096", "v5e-1", "v5e-256", "v5p-8", "v5p-512", "v6e-16"])
def test_the_compiler_knows_slices_of_every_size(name, tmp_path):
    import torch
    import torch_xla

    graph = tmp_path / "graph.pb"
    graph.write_bytes(torch_xla._XLAC._get_xla_tensors_hlo_proto([torch.ones(3).to("xla").sin()]))
    target = Target.parse(name)
    compiler = Compiler(find_library(), target, tmp_path)
    result = compiler.compile(graph, target.world_size)
    compiler.close()
    assert (result.message, result.memory > 0) == ("", True)
