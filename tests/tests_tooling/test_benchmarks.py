import runpy
import sys

import pytest

from support.commands import ROOT, run


def test_a_ratio_pairs_the_rounds():
    paired_ratio = runpy.run_path(ROOT / "benchmarks" / "ratios.py")["paired_ratio"]
    assert str(paired_ratio([2, 20, 200], [1, 10, 100])) == "2.00x [2.00, 2.00]"
    assert str(paired_ratio([3, 1, 1], [2])) == "1.50x"
    # The logarithms to base 2 have a mean of 1 and a standard error of 3**-0.5
    assert paired_ratio([1, 2, 4], [1, 1, 1]).interval == pytest.approx([2 ** (1 + t / 3**0.5) for t in (-4.3, 4.3)])


def test_the_fine_tune_is_skipped_without_its_model(tmp_path):
    pytest.importorskip("torch_xla")
    output = run(sys.executable, "-m", "benchmarks", "--only=MiniLM", cwd=ROOT, HF_HUB_CACHE=str(tmp_path))
    assert "MiniLM fine-tune: skipped, since the model can't be downloaded or loaded" in output
