"""The ratio of two programs' times, and how far noise leaves it open."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Student's t for a two-sided 95% interval, by degrees of freedom. Between two entries, the lower one errs wide.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26, 11: 2.20, 14: 2.14, 19: 2.09}


class Ratio(NamedTuple):
    value: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        return f"{self.value:.2f}x" + (" [{:.2f}, {:.2f}]".format(*self.interval) if self.interval else "")


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Ratio:
    """The geometric mean over the rounds that both have run. Pairing cancels a load that lasts longer than a round."""
    logs = [math.log(own / other) for own, other in zip(ours, theirs, strict=False)]
    mean = statistics.fmean(logs)
    if len(logs) == 1:
        return Ratio(math.exp(mean), None)
    margin = _T[max(key for key in _T if key < len(logs))] * statistics.stdev(logs) / math.sqrt(len(logs))
    return Ratio(math.exp(mean), (math.exp(mean - margin), math.exp(mean + margin)))
