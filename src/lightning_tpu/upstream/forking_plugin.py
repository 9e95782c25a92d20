"""A pytest plugin that runs each of a clone's tests in a process of its own, and records how it ended."""

import json
import os
from pathlib import Path
from typing import Any

from lightning_tpu.isolation import run_in_fork

RESULTS_VARIABLE = "LIGHTNING_TPU_TEST_RESULTS"
_TIME_LIMIT = 120


def pytest_runtestloop(session: Any) -> bool:
    from _pytest.runner import runtestprotocol

    def run(item: Any) -> str | None:
        reports = runtestprotocol(item, log=False)
        failures = [report.longreprtext for report in reports if report.failed]
        return "\n".join(failures) or ("skipped" if any(report.skipped for report in reports) else None)

    with Path(os.environ[RESULTS_VARIABLE]).open("a") as results:
        for test in session.items:
            problem = run_in_fork(lambda test=test: run(test), _TIME_LIMIT)  # type: ignore[misc]
            print(json.dumps([test.nodeid.removeprefix("tests/"), problem]), file=results, flush=True)
    return True
