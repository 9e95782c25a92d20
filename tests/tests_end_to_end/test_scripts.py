import sys

import pytest

from support.commands import ROOT, run


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize(("topology", "first", "count"), [("1x2", 0, 8), ("2x1x2", 8, 3)])
def test_drawn_scripts_give_what_one_device_gives(topology, first, count):
    """``make test-scripts`` draws 200 for each of several topologies."""
    command = [sys.executable, "-m", "tests_end_to_end.scripts", topology, "--first", first, "--count", count]
    assert f"{count} of {count} scripts match" in run(*command, PYTHONPATH=str(ROOT / "tests"))
