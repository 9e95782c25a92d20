import ast
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import lightning
from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.apply import statuses
from lightning_tpu.graft.groups import EDITS, GROUPS, edited_files, new_modules
from lightning_tpu.graft.members import definitions_in, members_of
from lightning_tpu.graft.plan import plan
from lightning_tpu.supported import NEWEST_LIGHTNING, OLDEST_LIGHTNING
from support.commands import CLI, run, run_script

INSTALLED = Path(lightning.__file__).parent
needs_every_file = pytest.mark.skipif(lightning.__version__ < "2.6", reason="it lacks a file that we edit")


def test_every_group_is_on():
    assert {str(status) for status in statuses["lightning"].values()} == {"on"}


@needs_every_file
def test_each_edit_is_in_a_group_and_has_its_fingerprints():
    assert [path for path in new_modules() if (INSTALLED / path).exists()] == []
    assert [path for path in edited_files() if not (EDITS / path).exists() or not (INSTALLED / path).exists()] == []
    edited = []
    for path in edited_files():
        theirs = fingerprint.parse(INSTALLED / path)
        edited += [str(member) for member in definitions_in(path) if fingerprint.definitions(theirs, member.name)]
    assert sorted(edited) == sorted(fingerprint.known_fingerprints())


def test_amended_classes_are_lightnings_own():
    from lightning.pytorch.loggers.csv_logs import ExperimentWriter
    from lightning.pytorch.strategies import XLAStrategy

    assert all(cls.__module__.startswith("tests_") for cls in XLAStrategy.__subclasses__())
    assert "tensor to all-gather" in XLAStrategy.all_gather.__doc__
    assert pickle.loads(pickle.dumps(ExperimentWriter.log_hparams)) is ExperimentWriter.log_hparams


def _changed_copy(folder):
    shutil.copytree(INSTALLED, folder / "lightning")
    file = folder / "lightning/fabric/strategies/xla.py"
    file.write_text(file.read_text().replace("root_ordinal=src", "root_ordinal=int(src)"))
    file = folder / "lightning/fabric/accelerators/xla.py"
    file.write_text(file.read_text().replace("Get the devices", "Count the devices").replace("-> int:", "-> 'int':"))
    return folder / "lightning"


def _plan(folder):
    return {name: str(status) for name, status in plan({name: folder / name for name in ("fabric", "pytorch")}).items()}


def test_changed_method_turns_off_its_group_alone(tmp_path):
    off = "off (Lightning has changed fabric/strategies/xla.py::XLAStrategy.broadcast)"
    assert _plan(_changed_copy(tmp_path)) == {"csv-logger": "on", "torch_xla": off, "torchtpu": "on"}


@needs_every_file
def test_a_change_to_any_member_turns_off_the_groups_that_edit_its_file(monkeypatch):
    files = {file: fingerprint.parse(file) for file in (INSTALLED / path for path in edited_files())}
    members = [member for path in edited_files() for member in members_of(path) if not member.is_docstring]
    definitions = fingerprint.definitions
    monkeypatch.setattr(fingerprint, "parse", files.__getitem__)
    for member in members:

        def with_the_change(*asked, target=(files[INSTALLED / member.path], member.name)):
            return [*definitions(*asked), ast.Pass()] if asked == target else definitions(*asked)

        monkeypatch.setattr(fingerprint, "definitions", with_the_change)
        off = [name for name, status in _plan(INSTALLED).items() if status != "on"]
        assert off == [group.name for group in GROUPS if member.path in group.files], member


UNSUPPORTED_SCRIPT = """
import lightning as L

for make in (L.Trainer, L.Fabric):
    make(accelerator="cpu")
    try:
        make()
    except RuntimeError as error:
        print("refused:", error)
L.Trainer(devices=1)
"""


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["csv-logger", "torch_xla"])
def test_several_cores_are_refused_where_a_group_is_off(name, tmp_path):
    shutil.copytree(INSTALLED, tmp_path / "lightning")
    file = tmp_path / "lightning/fabric" / {"csv-logger": "loggers/csv_logs.py", "torch_xla": "strategies/xla.py"}[name]
    module = fingerprint.parse(file)
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            node.body.append(ast.Pass())
    file.write_text(ast.unparse(module))
    (group,) = (group for group in GROUPS if group.name == name)
    command = f"pip install 'lightning>={OLDEST_LIGHTNING},<={NEWEST_LIGHTNING}'"

    output = run_script(UNSUPPORTED_SCRIPT, "2x2")
    assert output.count("refused: lightning-tpu does not support this lightning") == 2
    assert output.count("UserWarning: lightning-tpu does not support") == 1
    assert output.count(command) == output.count(f"You may lose {group.loses}.") == 3
    doctor = run(CLI, "doctor", status=1, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert f"{name}: Lightning has changed" in doctor
    assert command in doctor


def test_a_feature_that_an_older_lightning_lacks_turns_nothing_off(tmp_path):
    shutil.copytree(INSTALLED, tmp_path / "lightning", ignore=shutil.ignore_patterns("weight_averaging.py"))
    assert set(_plan(tmp_path / "lightning").values()) == {"on"}
    if lightning.__version__ >= "2.6":
        file = tmp_path / "lightning/pytorch/callbacks/__init__.py"
        file.write_text("".join(line for line in file.read_text().splitlines(True) if "WeightAveraging" not in line))
    output = run_script("import lightning.pytorch.callbacks.weight_averaging", status=1)
    assert "No module named 'lightning.pytorch.callbacks.weight_averaging'" in output


STANDALONE_SCRIPT = """
import sys
import torch
import lightning_fabric, pytorch_lightning as pl
from pytorch_lightning.demos.boring_classes import BoringModel

assert lightning_fabric.Fabric(accelerator="tpu").launch(lambda fabric: fabric.broadcast(fabric.global_rank, 3)) == 3
trainer = pl.Trainer(accelerator="tpu", max_steps=2, logger=pl.loggers.CSVLogger("."), precision="bf16-mixed")
trainer.fit(BoringModel())
print("step", trainer.global_step, "rows", len(torch.cat(trainer.predict())), "lightning" in sys.modules)
"""


@pytest.mark.emulated
def test_standalone_packages_get_the_fixes_without_importing_lightning():
    assert "step 2 rows 64 False" in run_script(STANDALONE_SCRIPT, "2x2")


def test_start_up_imports_nothing_heavy_and_ignores_a_namesake(tmp_path):
    (tmp_path / "lightning_fabric.py").write_text("")
    code = "import sys; print(sorted(name for name in sys.modules if 'lightning' in name or name in ('torch', 'yaml')))"
    assert run(sys.executable, "-c", code).strip() == "['lightning_tpu', 'lightning_tpu.import_hook']"
    assert run(sys.executable, "-W", "error", "-c", "import lightning_fabric") == ""


def test_import_leaves_the_garbage_collector_as_it_was():
    code = "import gc, lightning_fabric; on = gc.isenabled(); gc.disable(); import lightning; print(on, gc.isenabled())"
    assert run(sys.executable, "-c", code).endswith("True False\n")
