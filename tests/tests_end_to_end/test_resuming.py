"""A few of the trials that ``make chaos`` draws: the same command again gives the weights and rows of one run."""

import pytest

from tests_end_to_end.resuming.job import Case
from tests_end_to_end.resuming.loaders import LOADERS
from tests_end_to_end.resuming.trials import differences

CASES = {
    "default": Case(call=11, accumulation=2),
    "kill, with gradients": Case(loader="stateful", accumulation=2, validation=3, fault="SIGKILL", call=14),
    "time limit": Case(devices=1, loader="cursor", validation=2, schedule="plateau", fault="max_time", version="fixed"),
}
MORE = {
    "in validation": Case(hook="on_validation_batch_start", validation=2, accumulation=3, saving="best"),
    "a stream that has just shown its shards": Case(loader="sharded stream", call=4),
    "own generator on one device": Case(devices=1, loader="generator", call=7),
    "time limit at an epoch's last batch": Case(validation=2, fault="max_time", call=9),
    "pod": Case(topology="2x1x2", saving="last", fault="SIGKILL", call=13),
    **{name: Case(loader=name, call=11, saving="steps") for name in LOADERS},
}


@pytest.mark.parametrize(
    "case",
    [*CASES.values(), *(pytest.param(case, marks=pytest.mark.slow) for case in MORE.values())],
    ids=[*CASES, *MORE],
)
def test_the_same_command_goes_on_exactly(case):
    assert differences(case) == []
