"""Runs commands as a user would, in a session of their own."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.isolation import end_session

ROOT = Path(__file__).parents[2]
CLI = str(Path(sysconfig.get_path("scripts"), "lightning-tpu"))


def run(*command, status=0, timeout=280, cwd=None, **variables):
    """Returns the output, having checked the exit status and that no process is left."""
    environment = {name: value for name, value in os.environ.items() if name != EMULATE_VARIABLE}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env={**environment, **variables},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout)
        left = end_session(process.pid)
        output.seek(0)
        text = output.read()
    assert process.wait() == status, text
    assert not left, f"Processes were left behind: {left}"
    return text


def run_script(source, *emulation, **options):
    """Runs the source with Python, under ``lightning-tpu emulate`` if that is given arguments."""
    Path("script.py").write_text(source)
    prefix = [CLI, "emulate", *emulation, "--"] if emulation else []
    return run(*prefix, sys.executable, "script.py", **options)
