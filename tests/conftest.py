"""Imports the heavy packages once, then runs each test in a fork: an XLA runtime starts only once in a process."""

import importlib.util
import os
from importlib import metadata

import pytest

from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings, offline_variables
from lightning_tpu.emulator.interconnect import STRICT_VARIABLE
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork, switch_threads_only_when_blocked
from support import backends, stock

HAS_XLA = importlib.util.find_spec("torch_xla") is not None
ON_TORCHTPU = installed_backend() == TORCHTPU
SKIPPED = "skipped: "
TIME_LIMIT = 300
HARDWARE_FACTOR = 5  # on every limit, since the TPU compiler takes seconds for a graph that is emulated at once
STALL_SHARE = 2 / 3  # of a test's time, so that a hang shows where each rank is
STOCK_TIME_LIMIT = 30  # many of stock's faults are hangs


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run the `tpu` tests on this machine's TPU")
    parser.addoption("--emulate", metavar="TOPOLOGY", help="run every `tpu` test on this emulated topology")
    parser.addoption("--stock", action="store_true", help="check that the `stock` tests fail without the fixes")


def pytest_configure(config):
    if config.getoption("stock"):
        os.environ["LIGHTNING_TPU"] = "0"
    else:
        os.environ[STRICT_VARIABLE] = "1"
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.setdefault("PL_XLA_CACHE_GB", "0")  # or what a test compiles would depend on the tests before it
    if not config.getoption("hardware"):
        os.environ.update(offline_variables())
        if ON_TORCHTPU:  # which looks for chips when PyTorch is imported
            os.environ.update(Settings(Topology.parse("2x1")).variables())
            emulate_here()
    elif not _has_chips():
        raise pytest.UsageError("This machine has no TPU. To emulate one, run `make test-tpu EMULATE=v5e-8`.")
    if config.getoption("emulate"):
        try:
            Topology.parse(config.getoption("emulate"))
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
    if ON_TORCHTPU and not config.getoption("stock"):
        backends.stand_in_for_xla()


def _has_chips():
    if ON_TORCHTPU:
        return importlib.import_module("torch").accelerator.is_available()
    return HAS_XLA and importlib.import_module("torch_xla._internal.tpu").num_available_chips()


def pytest_ignore_collect(collection_path):
    is_test = collection_path.name.startswith("test_") and collection_path.suffix == ".py"
    if "weight_averaging" in collection_path.name and metadata.version("lightning") < "2.6":
        return True
    return True if is_test and not backends.runs_here(collection_path) else None


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if backends.runs_here(item.path, item.originalname, item.name)]
    if config.getoption("stock"):
        # The markers of the tests that run on both backends say what happens with torch_xla
        own = [item for item in items if "torchtpu" in item.path.name or not ON_TORCHTPU]
        items[:] = [item for item in own if item.get_closest_marker("stock")]
    for item in items:
        if (marker := item.get_closest_marker("stock")) and stock.fits_any_failure(marker.args[0]):
            raise pytest.UsageError(f"{item.nodeid}: {marker.args[0]!r} fits unrelated failures. Quote its own error.")
        if not (HAS_XLA or ON_TORCHTPU) and _topology(item) is not None:
            item.add_marker(pytest.mark.skip(reason="torch-xla has wheels for Linux x86-64 only"))
    importlib.import_module("lightning")
    if HAS_XLA and not config.getoption("hardware"):
        importlib.import_module("lightning_tpu.emulator.host").load_symbols()
        if not config.getoption("stock"):  # once for all tests
            importlib.import_module("lightning.fabric.utilities.xla.binary")._executor()


def _topology(item):
    marker = item.get_closest_marker("emulated") or item.get_closest_marker("tpu")
    if marker is None:
        return None
    forced = item.config.getoption("emulate") if marker.name == "tpu" else None
    topology = Topology.parse(forced or next(iter(marker.args), "2x2"), marker.kwargs.get("permute_ranks", False))
    return topology if forced else topology.for_installed_backend()


def _require_ranks(item):
    marker = item.get_closest_marker("tpu")
    if marker is not None and (needed := marker.kwargs.get("min_ranks")):
        from tests_fabric.helpers.xla import world_size

        if world_size() < needed:
            pytest.skip(f"needs {needed} cores")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    item, topology = pyfuncitem, _topology(pyfuncitem)
    folder = item._request.getfixturevalue("tmp_path")

    on_stock, marker = item.config.getoption("stock"), item.get_closest_marker("time_limit")
    limit = marker.args[0] if marker else STOCK_TIME_LIMIT if on_stock else TIME_LIMIT
    factor = HARDWARE_FACTOR if item.config.getoption("hardware") else 1

    def run():
        os.chdir(folder)
        if on_stock:
            switch_threads_only_when_blocked()
        os.environ.setdefault("PL_XLA_STALL_TIMEOUT", str(STALL_SHARE * factor * max(limit, TIME_LIMIT)))
        if topology is not None and not item.config.getoption("hardware"):
            os.environ.update(Settings(topology).variables())
            emulate_here()
        try:
            if not (on_stock and ON_TORCHTPU):  # where stock Lightning sees no chip
                _require_ranks(item)
            item.obj(**{name: item.funcargs[name] for name in item._fixtureinfo.argnames})
        except pytest.skip.Exception as skip:
            return SKIPPED + skip.msg
        return None

    failure = run_in_fork(run, factor * limit)
    if failure and failure.startswith(SKIPPED):
        pytest.skip(failure.removeprefix(SKIPPED))
    if on_stock:
        reason = item.get_closest_marker("stock").args[0]
        if not stock.has_reason(failure, reason):
            pytest.fail(f"Expected a failure matching {reason!r} on stock Lightning, got:\n{failure}", pytrace=False)
    elif failure:
        pytest.fail(failure, pytrace=False)
    return True
