"""Runs a command on an emulated host, or once on each host of an emulated slice."""

import errno
import importlib.util
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology


def run(topology: Topology, command: list[str], host_dirs: Path | None = None) -> int:
    """Return the exit status. With ``host_dirs``, host N works in its subfolder ``host-N``."""
    if not any(map(importlib.util.find_spec, ("torch_xla", "torch_tpu"))):
        raise EmulatorError("The emulator needs torch-xla or torch-tpu, which have wheels for Linux x86-64 only.")
    program = shutil.which(command[0])
    if program is None:
        raise EmulatorError(f"Command not found: {command[0]}")
    try:
        return _start(topology, program, command, host_dirs)
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            raise EmulatorError(f"{command[0]} has no `#!` line. Run it as `python {command[0]}`.") from None
        if isinstance(error, NotADirectoryError):
            raise EmulatorError(f"`--host-dirs {host_dirs}` names a file. Name a folder.") from None
        raise EmulatorError(f"Could not start {command[0]}: {error}") from None


def _start(topology: Topology, program: str, command: list[str], host_dirs: Path | None) -> int:
    if topology.hosts == 1 and host_dirs is None:
        # Becoming the command leaves signals, the terminal and the exit status exactly as they are without us
        os.execve(program, command, {**os.environ, **Settings(topology, end_with_parent=True).variables()})

    if host_dirs is not None:  # the hosts start elsewhere, and must still find the script
        command = [os.path.abspath(word) if os.path.isfile(word) else word for word in command]
    slice_id = uuid.uuid4().hex
    hosts = []
    for host in range(topology.hosts):
        folder = Path.cwd() if host_dirs is None else host_dirs / f"host-{host}"
        folder.mkdir(parents=True, exist_ok=True)
        variables = {**os.environ, **Settings(topology, host, slice_id, end_with_parent=True).variables()}
        hosts.append(subprocess.Popen(command, executable=os.path.abspath(program), cwd=folder, env=variables))
    return _wait_for(hosts)


def _wait_for(hosts: list[subprocess.Popen]) -> int:
    def forward(number: int, _frame: object) -> None:
        for host in hosts:
            host.send_signal(number)

    signal.signal(signal.SIGTERM, forward)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the hosts too
    statuses = [host.wait() for host in hosts]
    return next((status if status > 0 else 128 - status for status in statuses if status), 0)
