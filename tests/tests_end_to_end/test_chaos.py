import pytest

from tests_end_to_end.chaos import FAULTS, Trial, run_trial


@pytest.mark.emulated
@pytest.mark.parametrize("seed", range(len(FAULTS)), ids=FAULTS)
def test_fault_loses_nothing(seed):
    ending, problems = run_trial(Trial.draw(seed))
    assert not +problems, ending
