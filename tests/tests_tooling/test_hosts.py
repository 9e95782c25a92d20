"""The installations and machines that people have, with what is wrong in them."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from lightning_tpu.backend import XLA
from lightning_tpu.supported import NEWEST_LIGHTNING, OLDEST_LIGHTNING, SETUPS
from support.commands import CLI, ROOT, run, run_script


def _before_all_packages(folder):
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup.name)
def test_no_extra_replaces_a_package_of_a_supported_setup(setup):
    file = ROOT / ("pyproject.toml" if setup.backend == XLA else "torchtpu/pyproject.toml")
    project = pytest.importorskip("tomllib").loads(file.read_text())["project"]
    assert setup.python in SpecifierSet(project["requires-python"])
    host = {"python_version": setup.python, "sys_platform": "linux", "platform_machine": "x86_64"}
    listed = map(Requirement, sum(project["optional-dependencies"].values(), project["dependencies"]))
    wanted = [item for item in listed if item.marker is None or item.marker.evaluate(host)]
    for item in wanted:
        if item.name in setup.pins:
            assert setup.pins[item.name] in item.specifier, item
            assert not item.extras, f"{item} pins more than we can see"
    (lightning,) = (item.specifier for item in wanted if item.name == "lightning")
    assert OLDEST_LIGHTNING in lightning
    assert NEWEST_LIGHTNING in lightning


def test_the_workflow_and_the_docs_have_each_setup():
    printed = run(sys.executable, "-S", "-m", "lightning_tpu.supported", PYTHONPATH=str(ROOT / "src"))
    assert [row["name"] for row in json.loads(printed)] == [setup.name for setup in SETUPS]
    assert "python3 -m lightning_tpu.supported" in (ROOT / ".github/workflows/versions.yml").read_text()
    rows = (ROOT / "docs/installing.md").read_text().lower().splitlines()
    for setup in SETUPS:
        (row,) = (row for row in rows if row.startswith(f"| {setup.name.lower()} |"))
        assert all(version in row for version in (setup.python, *setup.pins.values()))


def test_make_repairs_an_environment_that_was_left_half_made(tmp_path):
    broken = tmp_path / "python"
    broken.write_text(f'#!/bin/sh\n{sys.executable} "$@" --without-pip\nexit 1\n')
    broken.chmod(0o700)
    make = ["make", "-C", ROOT, f"VENV={tmp_path}/venv"]
    run(*make, f"PYTHON={broken}", "demo", status=2, MAKEFLAGS="")
    assert f"{sys.executable} -m venv" in run(*make, f"PYTHON={sys.executable}", "--dry-run", "demo", MAKEFLAGS="")


@pytest.fixture
def hidden_libpython(tmp_path):
    """A torch_xla that links to a libpython which only this Python's prefix has, as with conda."""
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    for folder in ("prefix/lib", "torch_xla"):
        (tmp_path / folder).mkdir(parents=True)
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    build = ["cc", "-shared", "-xc", "/dev/null", "-Wl,--no-as-needed"]
    run(*build, f"-Wl,-soname,hidden-{name}", "-o", tmp_path / "prefix/lib" / name)
    run(*build, "-xnone", tmp_path / "prefix/lib" / name, "-o", tmp_path / "torch_xla/native.so")
    (tmp_path / "torch_xla/__init__.py").write_text(
        "import ctypes\n"
        "try: ctypes.CDLL(__path__[0] + '/native.so')\n"
        "except OSError as error: raise ImportError(str(error))\n"
    )
    return _before_all_packages(tmp_path)


def test_torch_xla_finds_the_libpython_of_conda(hidden_libpython):
    code = "import sys; sys.base_prefix = 'prefix'; import torch_xla; print('imported')"
    assert "imported" in run(sys.executable, "-c", code, **hidden_libpython)


@pytest.mark.emulated
def test_a_missing_libpython_comes_with_its_command(hidden_libpython):
    command = f"sudo apt install libpython{sysconfig.get_python_version()}"
    assert command in run_script("import lightning as L; L.Trainer(accelerator='tpu')", status=1, **hidden_libpython)
    report = run(CLI, "doctor", status=1, **hidden_libpython)
    assert command in report
    assert "Traceback" not in report


@pytest.mark.emulated
@pytest.mark.parametrize("package", ["torch", "lightning", "torchmetrics"])
def test_doctor_reports_a_broken_package(package, tmp_path):
    (tmp_path / f"{package}.py").write_text("raise OSError('it is broken')")
    report = run(CLI, "doctor", "--check", status=1, **_before_all_packages(tmp_path))
    assert "Problem: The report ends early: OSError: it is broken" in report
    assert "Traceback" not in report


@pytest.mark.emulated
def test_the_unused_chips_of_a_broken_runtime_are_named(tmp_path):
    Path("bus/0").mkdir(parents=True)
    Path("bus/0/uevent").write_text("PCI_ID=1AE0:0063\n")
    Path("torch_xla.py").write_text("raise ImportError('undefined symbol')")
    script = (
        "from lightning_tpu import chips; chips.PCI_DEVICES = chips.Path('bus'); import lightning as L; L.Trainer()"
    )
    output = run_script(script)
    assert "torch_xla can't be imported: undefined symbol" in output
    assert "leaves this host's TPU unused" in output


WITHOUT_LIBTPU = """
import sys
import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel
from torch_xla._internal import tpu

tpu.num_available_chips = lambda: 4
L.Trainer(accelerator="tpu", strategy="{}", max_steps=1, barebones=True).fit(BoringModel())
"""


@pytest.mark.emulated
@pytest.mark.parametrize(("strategy", "noun"), [("xla", "rank"), ("xla_spmd", "device")])
def test_a_runtime_that_misses_the_chips_is_an_error(strategy, noun):
    variables = {"TPU_ACCELERATOR_TYPE": "v4-8", "CPU_NUM_DEVICES": "1"}
    output = run_script(WITHOUT_LIBTPU.format(strategy), status=1, timeout=60, **variables)
    assert f"The runtime has started 1 {noun} for 4 chips" in output
    assert "libtpu is missing" in output
