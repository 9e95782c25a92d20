"""Talks to the process that holds the TPU compiler, and starts another when a graph has aborted it."""

import importlib.util
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from lightning_tpu.processes import end_with_parent
from lightning_tpu.targets import Target

_PATIENCE = 10  # seconds that the compiler may sleep
_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class CompilerError(RuntimeError):
    """The compiler could not do its work, through no fault of a graph."""


@dataclass(frozen=True)
class Result:
    """What has become of a graph.

    Attributes:
        seconds: How long the compiler took.
        memory: The bytes that it needs on each device, or 0 if the compiler has not got that far.
        message: What the compiler has said, if it has refused the graph.
        is_out_of_memory: Whether it has refused for lack of memory.

    """

    seconds: float
    memory: int = 0
    message: str = ""
    is_out_of_memory: bool = False


def find_library() -> Path | None:
    """Without importing its package, which would set a variable for the script."""
    spec = importlib.util.find_spec("libtpu")
    library = Path(spec.origin).with_name("libtpu.so") if spec and spec.origin else None
    return library if library and library.is_file() else None


class Compiler:
    """Close it when done. ``folder`` takes libtpu's logs."""

    def __init__(self, library: Path, target: Target, folder: Path) -> None:
        self._command = [sys.executable, "-m", "lightning_tpu.check.tpu_compiler", str(library), target.name]
        self._target, self._log = target, folder / "compiler.log"
        self._process: subprocess.Popen | None = None

    def compile(self, graph: Path, replicas: int, partitions: int = 1) -> Result:
        if self._process is None:
            self._start()
        assert self._process is not None
        os.truncate(self._log, 0)
        start = time.perf_counter()
        print(json.dumps([str(graph), replicas, partitions]), file=self._process.stdin, flush=True)
        answer = self._receive()
        if answer is None:
            return Result(time.perf_counter() - start, message=f"The compiler aborted: {self._last_words()}")
        if "message" in answer:
            self.close()  # its next compilation might never end
            return _refusal(answer["seconds"], answer["message"])
        return Result(**answer)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _start(self) -> None:
        with self._log.open("a") as log:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=log,
                cwd=self._log.parent,
                text=True,
                start_new_session=True,  # Ctrl-C is for us to handle
                preexec_fn=end_with_parent,
            )
        if self._receive() != {}:
            self._process.kill()
            raise CompilerError(f"libtpu could not be started for {self._target.name}: {self._last_words()}")

    def _receive(self) -> dict | None:
        assert self._process is not None
        assert self._process.stdout is not None
        idle, work = 0, 0
        while not select.select([self._process.stdout], [], [], 1)[0]:
            state, *fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
            before, work = work, int(fields[10]) + int(fields[11])  # in ticks of 10 ms
            idle = idle + 1 if state == "S" and work - before < 2 else 0
            if idle >= _PATIENCE:
                return {"message": "The compiler hangs.", "seconds": 0.0}
        if line := self._process.stdout.readline():
            return json.loads(line)
        if self._process.wait() == -signal.SIGKILL:
            raise CompilerError("The compiler was killed, most likely because this machine ran out of memory.")
        return None

    def _last_words(self) -> str:
        assert self._process is not None
        status, text = self._process.wait(), self._log.read_text(errors="replace")
        self.close()
        fatal = re.search(r"(?ms)^F\d{4} [^\]]*\] (.*?)(?=^\*\*\*|\Z)", text)
        if fatal or status > 0:
            return fatal[1].strip() if fatal else text.strip().rpartition("\n")[2]
        return signal.strsignal(-status) or f"signal {-status}"


def _refusal(seconds: float, message: str) -> Result:
    if used := re.search(r"memory space hbm\. Used ([\d.]+)([BKMGT])", message):
        return Result(seconds, int(float(used[1]) * _UNITS[used[2]]), message, is_out_of_memory=True)
    if allocation := re.search(r"Allocation \(size=(\d+)\) would exceed memory", message):
        return Result(seconds, int(allocation[1]), message, is_out_of_memory=True)
    return Result(seconds, message=message)
