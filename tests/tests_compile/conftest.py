"""These tests need libtpu, so they run only when named: `make test-compile`."""

from pathlib import Path


def pytest_ignore_collect(config):
    named = (Path(config.invocation_params.dir, argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(Path(__file__).resolve().parent) for path in named) else True
