"""The process that loads libtpu, and compiles through the PJRT C API for a TPU that need not be there.

Its arguments are the library and a TPU's name. It says ``{}`` once it is ready, and then answers each line
``[file, replicas, partitions]`` on its input with a line of JSON.
"""

import ctypes
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path
from typing import Any

from lightning_tpu.check import hlo
from lightning_tpu.targets import Target

# Places in the API's table of functions, which only ever grows at its end
_ERROR_MESSAGE, _INITIALIZE, _DESTROY_EXECUTABLE, _CREATE_TOPOLOGY, _COMPILE, _MEMORY_STATS = 1, 3, 40, 82, 89, 96
_WORDS_BEFORE_TABLE = 5
_FATAL_SIGNALS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
# As torch_xla sets them on a TPU
_FLAGS = {
    "xla_tpu_use_enhanced_launch_barrier": "false",
    "xla_latency_hiding_scheduler_rerun": "1",
    "xla_tpu_prefer_async_allgather_to_allreduce": "true",
    "xla_tpu_enable_flash_attention": "false",
}
_V5_FLAGS = {"xla_enable_async_all_gather": "true", "xla_enable_async_collective_permute": "true"}


class _Refusal(Exception):
    """An error that the API has returned."""


class _Library:
    def __init__(self, path: str, target: Target) -> None:
        _prepare_environment(target)
        get_api = ctypes.CDLL(path).GetPjrtApi
        get_api.restype = ctypes.POINTER(ctypes.c_size_t)
        self._table = get_api()
        self._call(_INITIALIZE)
        for number in _FATAL_SIGNALS:  # libtpu's handlers would try to hand in a crash report
            signal.signal(number, signal.SIG_DFL)
        name = f"{target.generation}:{target.mesh if target.chips > 1 else '2x2'}".encode()  # it knows whole hosts
        self._topology = self._call(_CREATE_TOPOLOGY, *_span(name), 0, 0, 0)[-1]

    def compile(self, graph: bytes, replicas: int, partitions: int) -> int:
        """Returns the bytes that it needs on each device."""
        # Without an assignment, a collective aborts the process
        devices = [{"replica_device_ids": range(part * replicas, (part + 1) * replicas)} for part in range(partitions)]
        assignment = {"replica_count": replicas, "computation_count": partitions, "computation_devices": devices}
        build: dict[str, Any] = {"device_ordinal": -1, "num_replicas": replicas, "num_partitions": partitions}
        build["device_assignment"] = assignment
        if partitions > 1:  # without the second, all outputs would be replicated
            build |= {"use_spmd_partitioning": True, "allow_spmd_sharding_propagation_to_output": [True]}
        options, form = hlo.CompileOptions(executable_build_options=build).SerializeToString(), b"hlo"
        program = _struct(*_span(graph), *_span(form))
        executable = self._call(_COMPILE, self._topology, ctypes.addressof(program), *_span(options), 0, 0)[-1]
        code, inputs, outputs, reused, temporary = self._call(_MEMORY_STATS, executable, *[0] * 11)[1:6]
        self._call(_DESTROY_EXECUTABLE, executable)
        return code + inputs + outputs - reused + temporary

    def _call(self, index: int, *words: int) -> list[int]:
        """Returns the words as the function has left them."""
        arguments = _struct(*words)
        error = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(self._table[_WORDS_BEFORE_TABLE + index])(arguments)
        if error and index != _ERROR_MESSAGE:  # which returns nothing
            _, text, size = self._call(_ERROR_MESSAGE, error, 0, 0)
            raise _Refusal(ctypes.string_at(text, size).decode(errors="replace"))
        return arguments[2:]


def _prepare_environment(target: Target) -> None:
    """libtpu reads these as it loads. Without the first, it asks the cloud's metadata server which TPU this is."""
    for name in [name for name in os.environ if name.startswith(("TPU_", "MEGASCALE_", "XLA_FLAGS"))]:
        del os.environ[name]
    own_flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    flags = _FLAGS | (_V5_FLAGS if target.generation.startswith("v5") else {})
    added = [f"--{flag}={value}" for flag, value in flags.items() if flag not in own_flags]
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE="v5litepod-8",  # of the host that it takes itself to be on, which no compilation reads
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
        TPU_LOG_DIR=os.getcwd(),
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",
        ENABLE_RUNTIME_UPTIME_TELEMETRY="0",
        LIBTPU_INIT_ARGS=" ".join([*own_flags.split(), *added]),
    )
    if target.generation == "v4":
        os.environ["TPU_MEGACORE"] = "megacore_dense"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _struct(*words: int) -> Any:
    """Each of the API's structs starts with its size and a pointer to extensions."""
    return (ctypes.c_size_t * (len(words) + 2))(8 * (len(words) + 2), 0, *words)


def _span(data: bytes) -> tuple[int, int]:
    """Valid while ``data`` is alive."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0, len(data)


def main(path: str, name: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the library prints is no answer
    library = _Library(path, Target.parse(name))
    print("{}", file=answers)
    for line in sys.stdin:
        file, *sizes = json.loads(line)
        start = time.perf_counter()
        try:
            answer: dict[str, Any] = {"memory": library.compile(Path(file).read_bytes(), *sizes)}
        except _Refusal as refusal:
            answer = {"message": str(refusal)}
        print(json.dumps({**answer, "seconds": time.perf_counter() - start}), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
