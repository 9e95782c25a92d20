import ast
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_tpu.catalog import EDITS
from tests_tooling.commands import ROOT


@pytest.mark.parametrize(
    ("path", "statement"),
    [
        ("pytorch/loops/fit_loop.py", "from lightning.fabric.utilities.rank_context import _context"),
        ("fabric/fabric.py", "from lightning.fabric.strategies import XLAStrategy"),
        ("fabric/strategies/launchers/supervised/worker.py", "def start():\n    import torch_xla.runtime"),
        ("fabric/utilities/xla/loader.py", "from lightning.fabric.utilities.xla.two_ranks import siblings"),
        ("fabric/strategies/xla.py", "import lightning.pytorch"),
    ],
)
def test_import_across_rooms_fails_the_lint(path, statement):
    file = Path("src/lightning", path)
    file.parent.mkdir(parents=True)
    file.write_text(statement)
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "src/lightning", "--config"]
    outputs = [subprocess.run([*command, room], capture_output=True).stdout for room in ROOT.glob(".ci/rooms/*.toml")]
    assert b"TID251" in b"".join(outputs)


def test_edits_import_nothing_of_ours_but_the_grafting_names():
    nodes = [node for path in EDITS.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {f"{getattr(node, 'module', '')}.{alias.name}" for node in imports for alias in node.names}
    assert {name for name in names if "lightning_tpu" in name} == {
        "lightning_tpu.graft.Amend",
        "lightning_tpu.graft.original",
    }
