import os
import socket
import threading
import time
import uuid
from pathlib import Path

import pytest

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.interconnect import Link
from support.commands import CLI, run


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["2x1", "--host-dirs", "script", "--", "true"], "`--host-dirs script` names a file"),
        (["2x1", "--", "./script"], "has no `#!` line"),
        (["2x1x1", "--", "./script"], "has no `#!` line"),
        (["99999999999999999999x2", "--", "true"], "at most 256"),
    ],
)
def test_bad_input_names_the_way_out(arguments, message):
    Path("script").write_text("print(1)")
    Path("script").chmod(0o700)
    assert message in run(CLI, "emulate", *arguments, status=2)


@pytest.mark.parametrize("value", ["v3-8", "1", "{}"])
def test_malformed_variable(value, monkeypatch):
    monkeypatch.setenv(EMULATE_VARIABLE, value)
    with pytest.raises(EmulatorError, match="Unset it"):
        Settings.from_environment()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.time_limit(20)
@pytest.mark.emulated
def test_another_users_process_is_no_rank():
    address = f"test-{uuid.uuid4().hex}"
    leader = threading.Thread(target=Link(address, 0, 2).connect, daemon=True)
    leader.start()
    if (pid := os.fork()) == 0:
        os.setuid(65534)
        with socket.socket(socket.AF_UNIX) as client:
            while client.connect_ex(f"\0{address}"):
                time.sleep(0.01)
            try:
                client.sendall(b"\0\0\0\x011")
                client.recv(1)
            finally:
                os._exit(0)
    leader.join(1)
    assert leader.is_alive(), "it joined as rank 1"
    os.waitpid(pid, 0)
    Link(address, 1, 2).connect()
    leader.join()
