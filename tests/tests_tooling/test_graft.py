import ast
import copy
import dataclasses
import functools
import os
import pickle
import shutil
import statistics
import sys
from collections import Counter
from pathlib import Path

import pytest

import lightning
from lightning_tpu.catalog import EDITS, FIXES, all_fixes, edited_path, for_issue, named, new_modules
from lightning_tpu.graft import fingerprint, record, stock_files
from lightning_tpu.graft.apply import statuses
from lightning_tpu.graft.plan import plan
from lightning_tpu.upstream import our_tests
from lightning_tpu.upstream.changelog import HEADINGS
from tests_tooling.commands import CLI, ROOT, run, run_script

INSTALLED = Path(lightning.__file__).parent
TESTS = ROOT / "tests"
RELEASED = """
no-metadata-query csv-durability rank-zero broadcast data-loading precision launcher loader-patches gather-predictions
atomic-checkpoints preemption named-barriers collectives torchmetrics one-device module-state gradient-clipping
exact-evaluation one-graph-per-step device-stats pod-checkpoints
"""


def test_every_fix_is_on():
    assert {str(status) for status in statuses["lightning"].values()} == {"on"}


def test_each_layer_has_one_owner():
    owners = Counter(member for fix in all_fixes() for member in fix.members)
    written = []
    for path in EDITS.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and any(word.arg == "metaclass" for word in node.keywords):
                names = {_member_name(item) for item in node.body}
                written += [(path.relative_to(EDITS).as_posix(), f"{node.name}.{name}") for name in names]
    assert set(owners.values()) == {1}
    assert sorted(written) == sorted(member for member in owners if "." in member.name)
    assert all(len(set(map(str, fix.members))) == len(fix.members) for fix in all_fixes())
    assert not [path for path in new_modules() if edited_path(path) != path or (INSTALLED / path).exists()]


def _member_name(node):
    if isinstance(node, ast.Expr):
        return "__doc__"
    return node.name if isinstance(node, ast.FunctionDef) else (getattr(node, "target", None) or node.targets[0]).id


def test_fixes_are_in_order_with_those_for_the_fork_last():
    seen = set()
    for fix, file in zip(all_fixes(), sorted(FIXES.iterdir())):
        assert fix.name not in seen
        assert seen.issuperset(fix.needs + fix.after), fix.name
        assert fix.fork_only == (int(file.name[:3]) >= 500), file.name
        seen.add(fix.name)


def test_released_names_still_select_fixes():
    assert all(named([name]) for name in RELEASED.split())


def test_fixes_are_documented():
    changelog, listing = ((ROOT / name).read_text() for name in ("CHANGELOG.md", "docs/fixes.md"))
    assert [fix.name for fix in all_fixes() if f"`{fix.name}`" not in listing] == []
    for fix in all_fixes():
        assert all(f"issues/{number})" in changelog for number in fix.issues), fix.name
        assert all(line.split()[0] in HEADINGS for lines in fix.changelog.values() for line in lines), fix.name


def test_every_test_has_one_owner_and_every_pull_request_a_regression_test():
    owners = Counter(test for fix in all_fixes() for test in {*our_tests.tests_of(fix), *fix.replaces_tests})
    files = [*TESTS.glob("tests_fabric/**/test_*.py"), *TESTS.glob("tests_pytorch/**/test_*.py")]
    written = [
        f"{path.relative_to(TESTS).as_posix()}::{name}"
        for path in files
        for name in our_tests.tests_in(path.read_text())
    ]
    assert owners == Counter(written)
    for_upstream = [fix for fix in all_fixes() if not fix.fork_only]
    assert [
        fix.name
        for fix in for_upstream
        if not any("stock" in our_tests.markers_of(test) for test in our_tests.tests_of(fix))
    ] == []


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


def _turned_off(result):
    return {name for name, status in result.items() if status.state != "on"}


def _with_dependants(names):
    names = set(names)
    for fix in all_fixes():
        names |= {fix.name} if names.intersection(fix.needs) else set()
    return names


def test_changed_method_skips_its_fix_and_those_that_need_it(tmp_path):
    changed = _changed_copy(tmp_path)
    result = plan({package: changed / package for package in ("fabric", "pytorch")})
    assert str(result["broadcast"]) == "skipped (Lightning has changed fabric/strategies/xla.py::XLAStrategy.broadcast)"
    key = "fabric/strategies/xla.py::XLAStrategy.broadcast"
    editors = {fix.name for fix in all_fixes() if key in map(str, fix.members)}
    assert _turned_off(result) == _with_dependants(editors)
    assert all(result[name].reason.startswith("needs ") for name in _turned_off(result) - editors)
    assert str(result["no-metadata-query"]) == str(result["precision"]) == "on"


def test_changing_each_method_in_turn_turns_off_a_median_of_at_most_two_fixes(monkeypatch):
    parse, definitions = functools.cache(fingerprint.parse), fingerprint.definitions
    monkeypatch.setattr(fingerprint, "parse", parse)
    edited, counts = {str(member) for fix in all_fixes() for member in fix.members}, {}
    for key in fingerprint.known_fingerprints():
        path, _, name = key.partition("::")
        module = parse(INSTALLED / path)
        changed = copy.deepcopy(definitions(module, name))
        if isinstance(changed[0], ast.FunctionDef):
            changed[0].body += ast.parse("print('new')").body
        else:
            changed[0].value = ast.Constant("new")

        def with_the_change(*asked, target=(module, name), changed=changed):
            return changed if asked == target else definitions(*asked)

        monkeypatch.setattr(fingerprint, "definitions", with_the_change)
        off = _turned_off(plan({package: INSTALLED / package for package in ("fabric", "pytorch")}))
        assert off == _with_dependants(fix.name for fix in all_fixes() if key in map(str, fix.members)), key
        if key in edited:
            counts[key] = len(off)
        if "csv_logs" in path:
            essential = named(["launcher", "gather-predictions"]) + for_issue(18131) + for_issue(11417)
            assert not off & {fix.name for fix in essential}, key
    assert statistics.median(counts.values()) <= 2, counts


def _packages(folder):
    return {package: folder / package for package in ("fabric", "pytorch")}


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """The digests of the installed Lightning's files, and of a copy with a changed method, in a file of their own."""
    monkeypatch.setattr(stock_files, "DIGESTS_FILE", tmp_path / "digests.json")
    changed = _changed_copy(tmp_path)
    record.record_stock_files([INSTALLED, changed])
    return changed


def test_files_that_are_known_whole_are_not_parsed_and_give_the_same_plan(recorded, monkeypatch):
    folders = _packages(INSTALLED)
    expected = plan(folders)
    monkeypatch.setattr(fingerprint, "parse", lambda path: pytest.fail(f"{path} was parsed"))
    assert plan(folders, stock_files=stock_files.stock_files(folders)) == expected


def test_file_with_a_changed_member_is_never_known_whole(recorded):
    folders = _packages(recorded)
    known = stock_files.stock_files(folders)
    assert stock_files.digests(folders).keys() - known == {"fabric/strategies/xla.py"}
    assert plan(folders, stock_files=known) == plan(folders)


def test_digest_is_void_once_a_further_member_of_its_file_is_amended(recorded, monkeypatch):
    edits = {"fabric/fabric__more.py": ["Fabric.never_recorded"]}
    fixes = (*all_fixes(), dataclasses.replace(all_fixes()[0], name="more", edits=edits))
    before = stock_files.stock_files(_packages(INSTALLED))
    monkeypatch.setattr(stock_files, "all_fixes", lambda: fixes)
    assert before - stock_files.stock_files(_packages(INSTALLED)) == {"fabric/fabric.py"}


CHANGED_LOGGER_SCRIPT = """
import threading
import torch
import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel

model, logger = BoringModel(), L.pytorch.loggers.CSVLogger(".")
before, logger.lock = model.layer.weight.clone(), threading.Lock()
trainer = L.Trainer(accelerator="tpu", max_steps=2, log_every_n_steps=1, logger=logger, enable_progress_bar=False)
trainer.fit(model)
print("trained", not model.layer.weight.equal(before), "rows", len(torch.cat(trainer.predict(model))))
"""


@pytest.mark.emulated
def test_launching_and_predicting_work_with_a_changed_csv_logger(tmp_path):
    shutil.copytree(INSTALLED, tmp_path / "lightning")
    file = tmp_path / "lightning/fabric/loggers/csv_logs.py"
    module = fingerprint.parse(file)
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            node.body.append(ast.Pass())
    file.write_text(ast.unparse(module))
    output = run_script(CHANGED_LOGGER_SCRIPT, "2x2")
    assert "trained True rows 64" in output
    (fix,) = named(["csv-durability"])
    assert "csv-durability: Lightning has changed" in output
    assert f"You may lose {fix.loses}." in output
    doctor = run(CLI, "doctor", status=1, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert f"You may lose {fix.loses}." in doctor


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


def test_import_leaves_the_garbage_collector_as_it_was():
    code = "import gc, lightning_fabric; on = gc.isenabled(); gc.disable(); import lightning; print(on, gc.isenabled())"
    assert run(sys.executable, "-c", code).endswith("True False\n")
