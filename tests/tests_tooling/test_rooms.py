import sys
from pathlib import Path

import pytest

from lightning_tpu.graft.groups import EDITS
from support.commands import ROOT, run

XLA_ROOM = "from lightning.fabric.utilities.xla.collectives import _all_reduce"


def _lint(files):
    for path, source in files.items():
        file = Path("src/lightning", path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    return run(sys.executable, ROOT / ".ci/rooms.py", status=1)


@pytest.mark.parametrize(
    ("path", "statement"),
    [
        ("pytorch/loops/fit_loop.py", "from lightning.fabric.utilities.rank_context import _context"),
        ("fabric/fabric.py", "from lightning.fabric.strategies import XLAStrategy"),
        ("fabric/strategies/launchers/supervised/worker.py", "def start():\n    import torch_xla.runtime"),
        ("fabric/utilities/xla/loader.py", "from lightning.fabric.utilities.xla.two_ranks import siblings"),
        ("fabric/strategies/xla.py", "import lightning.pytorch"),
        ("fabric/strategies/xla.py", "from lightning.fabric.utilities.torchtpu import runtime"),
        ("fabric/utilities/torchtpu/runtime.py", XLA_ROOM),
        ("fabric/utilities/seed.py", XLA_ROOM),
        ("fabric/connector.py", "import torch_xla"),
        ("pytorch/loops/xla_loop.py", XLA_ROOM),
        ("pytorch/callbacks/torchtpu.py", "import torch_tpu"),
        ("fabric/fabric.py", "from lightning_tpu.backend import XLA"),
    ],
)
def test_import_across_rooms_fails_the_lint(path, statement):
    assert "may not import" in _lint({path: statement})


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"fabric/fabric__topic.py": ""}, "is a further edit of one file"),
        ({"fabric/a.py": "class A:\n    b = 1\n    def b(self): ..."}, "defines `b` twice"),
        ({"fabric/a.py": "import torch\ntorch.save = None"}, "patches torch.save outside"),
        (
            {"fabric/a.py": "from lightning.fabric import b", "fabric/b.py": "def c():\n    import lightning.fabric.a"},
            "in a circle",
        ),
    ],
)
def test_layers_patches_and_circles_fail_the_lint(files, problem):
    assert problem in _lint(files)


def test_each_patch_is_in_the_list_of_its_folder():
    indices = list(EDITS.rglob("patches/index.py"))
    assert len(indices) == 4
    for index in indices:
        modules = {file.stem for file in index.parent.glob("*.py")} - {"__init__", "index"}
        assert [name for name in modules if f"{name}." not in index.read_text()] == []
