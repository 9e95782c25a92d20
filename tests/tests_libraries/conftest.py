"""These tests need the libraries in requirements.txt, so they run only when named: `make test-libraries`."""

import os
import re
from importlib.metadata import distributions
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests_libraries.comparison")

# Before any library is imported: no telemetry and no version checks. The root conftest does that for Hugging Face's.
os.environ.update(
    DO_NOT_TRACK="1",
    LIGHTLY_DID_VERSION_CHECK="True",
    LITDATA_DISABLE_VERSION_CHECK="1",
    RAY_USAGE_STATS_ENABLED="0",
    WANDB_MODE="disabled",
)


def pytest_ignore_collect(config):
    named = (Path(config.invocation_params.dir, argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(Path(__file__).resolve().parent) for path in named) else True


def pytest_report_header():
    lines = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    names = [match[0] for line in lines if (match := re.match(r"[\w-]+", line))]
    versions = {item.name.lower().replace("_", "-"): item.version for item in distributions()}
    return ", ".join(f"{name} {versions[name]}" for name in ["lightning", *names] if name in versions)
