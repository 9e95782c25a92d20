"""Settings for property tests in which each example is a whole job."""

import os

from hypothesis import HealthCheck, Phase, settings


def job_settings(examples):
    """The same examples on every run, and no shrinking. ``EXAMPLES`` overrides their number."""
    return settings(
        max_examples=int(os.environ.get("EXAMPLES", examples)),
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
