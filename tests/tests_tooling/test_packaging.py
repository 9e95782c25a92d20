import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from lightning_tpu.graft.groups import EDITS
from support.commands import CLI, ROOT, run


def _source_copy(folder):
    names = run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines()
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def _environment_with_our_dependencies(folder):
    """A new environment. A plain path in a .pth file adds the packages there, but not their own .pth files."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def test_wheel_built_from_the_sdist_holds_the_edits_and_nothing_of_lightning(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, _source_copy(tmp_path / "source"))
    (wheel,) = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert names >= {f"lightning_tpu/edits/{path.relative_to(EDITS).as_posix()}" for path in EDITS.rglob("*.py")}
    assert names >= {"lightning_tpu.pth", "lightning_tpu/graft/fingerprints.json"}
    assert all(name.startswith("lightning_tpu") for name in names)


@pytest.mark.emulated
def test_self_test_passes_when_installed_from_git(tmp_path):
    source, tools = _source_copy(tmp_path / "source"), _environment_with_our_dependencies(tmp_path / "environment")
    run("git", "init", "--quiet", source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test", cwd=source)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(tools / "python", "-m", "pip", "install", *options, f"git+file://{source}")
    shutil.rmtree(source)
    assert str(tmp_path) in run(tools / "python", "-c", "import lightning_tpu; print(lightning_tpu.__file__)")
    cli = tools / "lightning-tpu"
    output = run(cli, "emulate", "v3-8", "--", cli, "doctor", "--check")
    assert output.count("| passed |") == 5
    assert "does a collective run in different graphs? | no" in output  # as the strict emulator has it
    assert "TPU chips: 4 (emulated v3-8)" in output


@pytest.mark.emulated
def test_doctor_names_problems():
    output = run(CLI, "doctor", "--check", status=1, LIGHTNING_TPU="0", XLA_USE_BF16="1", TPU_VISIBLE_DEVICES="0")
    assert "Warning: TPU_VISIBLE_DEVICES=0 gives every worker the same chips" in output
    assert "Warning: XLA_USE_BF16=1 turns every float32 tensor into bfloat16" in output
    assert "Problem: LIGHTNING_TPU=0 has turned all fixes off" in output
    assert "Problem: There is no TPU to check" in output


@pytest.mark.emulated
def test_on_one_chip_the_tests_of_several_ranks_skip():
    tests = ROOT / "tests/tests_fabric/strategies/test_xla_collectives.py"
    assert "1 passed, 1 skipped" in run(sys.executable, "-m", "pytest", "--emulate=1x1", "--basetemp=inner", tests)


def test_make_test_tpu_without_a_chip_names_the_emulator(tmp_path):
    output = run("make", "-C", ROOT, "test-tpu", "CHIPS=", "EMULATE=", f"VENV={tmp_path}/venv", status=2, MAKEFLAGS="")
    assert "make test-tpu EMULATE=v5e-8" in output
    assert not Path(tmp_path, "venv").exists()
