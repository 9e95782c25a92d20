import ast
import pickle
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import lightning
from lightning_tpu.catalog import EDITS, all_fixes
from lightning_tpu.graft.apply import statuses
from lightning_tpu.graft.plan import plan
from tests_tooling.commands import ROOT, run, run_script

INSTALLED = Path(lightning.__file__).parent


def test_every_fix_is_on():
    assert {str(status) for status in statuses["lightning"].values()} == {"on"}


def test_each_amended_member_has_one_owner():
    owners = Counter(str(member) for fix in all_fixes() for member in fix.members)
    written = []
    for path in EDITS.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and any(word.arg == "metaclass" for word in node.keywords):
                names = {_member_name(item) for item in node.body}
                written += [f"{path.relative_to(EDITS).as_posix()}::{node.name}.{name}" for name in names]
    assert set(owners.values()) == {1}
    assert sorted(written) == sorted(name for name in owners if "." in name.partition("::")[2])


def _member_name(node):
    if isinstance(node, ast.Expr):
        return "__doc__"
    return node.name if isinstance(node, ast.FunctionDef) else (getattr(node, "target", None) or node.targets[0]).id


def test_fixes_are_in_order_documented_and_own_every_test():
    seen = set()
    changelog, listing = ((ROOT / name).read_text() for name in ("CHANGELOG.md", "docs/fixes.md"))
    for fix in all_fixes():
        assert seen.issuperset(fix.needs), fix.name
        assert f"`{fix.name}`" in listing
        assert all(f"issues/{number})" in changelog for number in fix.issues), fix.name
        seen.add(fix.name)
    owned = {test.partition("::")[0] for fix in all_fixes() for test in fix.tests + fix.replaces_tests}
    tests = ROOT / "tests"
    written = [*tests.glob("tests_fabric/**/test_*.py"), *tests.glob("tests_pytorch/**/test_*.py")]
    assert owned == {path.relative_to(tests).as_posix() for path in written}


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


def test_changed_method_skips_its_fix_and_those_that_need_it(tmp_path):
    copy = _changed_copy(tmp_path)
    result = plan({package: copy / package for package in ("fabric", "pytorch")})
    assert str(result["broadcast"]) == "skipped (Lightning has changed fabric/strategies/xla.py::XLAStrategy.broadcast)"
    assert str(result["launcher"]) == "skipped (needs broadcast)"
    assert str(result["no-metadata-query"]) == str(result["precision"]) == "on"


WARNINGS_SCRIPT = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import lightning as L
    L.Trainer(accelerator="cpu")
    print("before", sum("are off" in str(warning.message) for warning in caught))
    L.pytorch.strategies.XLAStrategy(), L.fabric.strategies.XLAStrategy()
print("after", [str(warning.message) for warning in caught if "are off" in str(warning.message)])
"""


@pytest.mark.emulated
def test_skipped_fixes_warn_once_when_an_xla_strategy_is_built(tmp_path):
    _changed_copy(tmp_path)
    output = run_script(WARNINGS_SCRIPT)
    assert "before 0" in output
    assert output.count("These fixes of lightning-tpu are off") == output.count("XLAStrategy.broadcast") == 1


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
