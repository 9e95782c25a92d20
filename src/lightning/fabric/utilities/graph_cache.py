"""Where either runtime keeps its compiled graphs between processes, and how much room they may take."""

import hashlib
import math
import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from lightning.fabric.utilities.rank_zero import rank_zero_info

_SIZE_VARIABLE = "PL_XLA_CACHE_GB"
_SHARE_OF_DISK = 0.25  # of the room that is free or ours, so that checkpoints still fit
_PERIOD = 1  # seconds between looks


def _cache_size() -> float:
    """In bytes. 0 means that no graph is kept."""
    value = os.environ.get(_SIZE_VARIABLE) or "5"
    with suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return float(value) * 1e9
    raise ValueError(
        f"`{_SIZE_VARIABLE}` must be a number of gigabytes, or 0 to keep no compiled graph. Got {value!r}."
    )


def _default_folder(runtime: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lightning", runtime).absolute()


def _digest(*settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def _report_unusable(error: OSError) -> None:
    rank_zero_info(f"Compiled graphs are not kept for later runs: {error}. Set `XDG_CACHE_HOME` to another folder.")


def _try_lock(path: Path) -> bool:
    """The lock ends with the process, however that ends. A fork doesn't inherit it."""
    import fcntl

    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return False
    return True


def _keep_small(root: Path, pattern: str, size: float) -> None:
    """Bounds the files in the folders that match ``pattern``, for as long as this process runs."""
    threading.Thread(target=_watch, args=(root, pattern, size), name="graph cache", daemon=True).start()


def _watch(root: Path, pattern: str, size: float) -> None:
    is_in_charge = False
    folders: dict[Path, int] = {}
    while True:
        with suppress(OSError):  # someone may delete the folders at any time, as systemd does on a logout
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)  # TorchTPU would abort without it
            before, folders = folders, {path: path.stat().st_mtime_ns for path in root.glob(pattern) if path.is_dir()}
            is_in_charge = is_in_charge or _try_lock(root / "pruning.lock")  # one process does it for all
            if is_in_charge and folders != before:
                _prune([file for folder in folders for file in os.scandir(folder) if file.is_file()], root, size)
        time.sleep(_PERIOD)


def _prune(files: list[os.DirEntry], root: Path, size: float) -> None:
    """Deletes the graphs that were used longest ago. A job that misses one compiles it again."""
    total = sum(file.stat().st_size for file in files)
    size = min(size, _SHARE_OF_DISK * (total + shutil.disk_usage(root).free))
    for file in sorted(files, key=lambda file: max(file.stat().st_atime, file.stat().st_mtime)):
        if total > size and file.stat().st_size:  # an empty one may be a lock
            Path(file).unlink(missing_ok=True)
            total -= file.stat().st_size
