"""The check from start to end."""

import importlib.util
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from lightning_tpu.check.compiler import Compiler, CompilerError, find_library
from lightning_tpu.check.findings import compile_graphs, describe_stages
from lightning_tpu.check.recording import Recording, record
from lightning_tpu.check.records import NO_NETWORK, Records
from lightning_tpu.check.report import print_report
from lightning_tpu.targets import Target

PASSED, FAILED, INCOMPLETE = 0, 1, 2
_NO_LIBRARY = (
    "libtpu is not installed, so no graph was compiled, and memory counts only inputs and outputs. Add it with"
    " `pip install '.[check]'` in a clone of lightning-tpu, or with `pip install 'libtpu<0.0.22'`."
)


def check(
    target: Target, command: list[str], steps: int, json_file: Path | None, allows_writes: bool, allows_network: bool
) -> int:
    """Prints the report, and returns the exit status."""
    _validate(command, json_file)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        with tempfile.TemporaryDirectory(prefix="lightning-tpu-check-") as name:
            scratch = Path(name).resolve()
            (scratch / "records").mkdir()
            _say(f"Running the first {steps} steps of each stage, as rank 0 of a {target.name}")
            records = Records(scratch / "records", target, steps, allows_writes, allows_network)
            recording = record(records, command, scratch, _say)
            for notice in recording.notices:
                if notice.kind == "error":
                    raise ValueError(notice.text)
            report = make_report(recording, find_library())
    except CompilerError as error:
        raise ValueError(str(error)) from None
    except KeyboardInterrupt:
        _say("Interrupted")
        return 128 + signal.SIGINT
    print_report(report, target)
    if json_file is not None:
        json_file.write_text(json.dumps(report, indent=2) + "\n")
    return report["exit_status"]


def make_report(recording: Recording, library: Path | None) -> dict[str, Any]:
    target = recording.records.target
    with closing(Compiler(library, target, recording.records.folder)) if library else nullcontext() as compiler:
        graphs = compile_graphs(recording, compiler, _say)
    notes = list(dict.fromkeys(notice.text for notice in recording.notices))
    failure = _describe_failure(recording)
    if recording.status and not failure:
        notes.append("The script then failed, perhaps for lack of that code's result. Later stages were not checked.")
    if recording.status and not recording.records.allows_network and NO_NETWORK not in notes:
        notes.append(NO_NETWORK)  # a client that is not written in Python can't be heard
    notes += [] if library else [_NO_LIBRARY]

    if problems := sum(graph["status"] in ("refused", "too large") for graph in graphs):
        status, verdict = FAILED, f"Failed: {problems} of {len(graphs)} graphs can't run on a {target.name}."
        notes += [failure] if failure else []
    elif failure:
        status, verdict = INCOMPLETE, f"Incomplete. {failure}"
    elif library:
        status, verdict = PASSED, f"Passed: all {len(graphs)} graphs compile for a {target.name}, and fit."
    else:
        status, verdict = PASSED, "Nothing was found without the compiler."
    return {
        "topology": target.name,
        "devices": target.world_size,
        "device_memory_bytes": target.memory,
        "compiled": library is not None,
        "stages": describe_stages(recording, graphs),
        "notes": notes,
        "verdict": f"{verdict} This check compiles, and does not run: nothing has run on a TPU.",
        "exit_status": status,
    }


def _describe_failure(recording: Recording) -> str:
    if recording.status < 0:
        return f"The script was ended by signal {-recording.status} ({signal.strsignal(-recording.status)})."
    if recording.status and not recording.was_abandoned_last:
        return f"The script failed with status {recording.status}: its output is above."
    if not recording.graphs:
        return "The script made no graph. It must use `accelerator='tpu'` or 'auto', in a Python with lightning-tpu."
    return ""


def _validate(command: list[str], json_file: Path | None) -> None:
    if importlib.util.find_spec("torch_xla") is None:
        raise ValueError("The check needs torch-xla, which has wheels for Linux x86-64 only.")
    if os.environ.get("LIGHTNING_TPU") == "0":
        raise ValueError("The check needs the fixes, which LIGHTNING_TPU=0 turns off. Unset it.")
    if shutil.which(command[0]) is None:
        raise ValueError(f"Command not found: {command[0]}. Run a script as `python train.py`.")
    if json_file is not None and (json_file.is_dir() or not os.access(json_file.parent / ".", os.W_OK | os.X_OK)):
        raise ValueError(f"Can't write `--json {json_file}`. Name a file in a folder that exists.")


def _say(text: str) -> None:
    print(f"[check] {text}", file=sys.stderr, flush=True)
