"""What a script under `lightning-tpu check` can reach. None of it needs libtpu."""

import os
import select
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from lightning_tpu.check import sandbox
from lightning_tpu.check.records import Records
from lightning_tpu.check.script import renames
from lightning_tpu.isolation import run_in_fork
from lightning_tpu.targets import Target
from support.commands import CLI, run
from tests_tooling.check_helpers import _overlay  # noqa: F401

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("_overlay")]

CLIENTS = {
    "python": [sys.executable, "-c", "import socket, sys; socket.create_connection(('127.0.0.1', sys.argv[1]))"],
    "native": ["bash", "-c", "echo row > /dev/tcp/127.0.0.1/$0"],
}


def _check(*words):
    return run(CLI, "check", "v5e-8", *words, status=2)  # none of these scripts makes a graph


def _has_visitor(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("flags", [[], ["--allow-writes"]], ids=["default", "writing"])
def test_no_server_is_reached_until_the_named_flag_is_passed(client, flags):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ["--", *CLIENTS[client], server.getsockname()[1]]
        assert "pass `--allow-network`" in _check(*flags, *command)
        assert not _has_visitor(server)
        assert "--allow-network" not in _check(*flags, "--allow-network", *command)
        assert _has_visitor(server)


OWN_AND_OTHERS = """
import socket
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname())
try:
    socket.socket(socket.AF_UNIX).connect("database")
except OSError as error:
    print("refused:", error)
"""


def test_its_own_servers_are_reached_and_a_socket_file_is_not():
    with socket.create_server("database", family=socket.AF_UNIX) as server:
        output = _check("--", sys.executable, "-c", OWN_AND_OTHERS)
        assert not _has_visitor(server)
    assert "refused: [Errno 111] Connection refused. The check lets the script reach no server." in output
    assert "The script made no graph" in output


@pytest.mark.skipif(os.geteuid() != 0, reason="any other user meets this in every test")
def test_a_folder_is_renamed_without_privileges():
    def rename():
        os.environ.update(Records(Path("records"), Target.parse("v5e-8"), 1).variables())
        renames.install("os")
        os.setgid(nobody)
        os.setuid(nobody)
        sandbox._libc.prctl(4, 1)  # stays the owner of its files in /proc
        sandbox.enter(Path("scratch").resolve(), Path("records").resolve())
        Path("data").rename("moved")
        assert (Path("moved/file").read_text(), Path("data").exists()) == ("mine", False)

    nobody = 65534
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("data", "scratch", "records"):
            os.mkdir(name)
        Path("data/file").write_text("mine")
        for path in (Path(), *Path().rglob("*")):
            os.chown(path, nobody, nobody)
        failure = run_in_fork(rename, 60)
        if failure and "unshare: " in failure:
            pytest.skip("this machine gives no namespace to a user without privileges")
        assert not failure
        assert Path("data/file").exists()
        assert not Path("moved").exists()
