"""Gives torch_xla's cache of compiled graphs a folder that is safe to use.

It has no lock, so each process takes a slot that no other holds. Its keys leave out some settings that change a graph,
so a slot has a folder for each choice of them, and torch_xla reaches that through a link::

    rank_0/lock
    rank_0/current -> graphs-<settings>
    rank_0.1/...   (while another job holds rank_0)

"""

import functools
import importlib.metadata
import itertools
import os
from pathlib import Path
from typing import Optional

from lightning.fabric.utilities.graph_cache import (
    _cache_size,
    _default_folder,
    _digest,
    _keep_small,
    _report_unusable,
    _try_lock,
)

_PATH_VARIABLE = "XLA_PERSISTENT_CACHE_PATH"
_LOWERING_VARIABLES = ("XLA_", "EXPERIMENTAL_XLA_", "DISABLE_NUMERIC_CC_TOKEN", "ENABLE_COLLECTIVE_MATMUL")


@functools.cache
def _use_cache_folder() -> Optional[Path]:
    """Call it between the start of the runtime and the first graph. Returns the slot that this process writes to."""
    import torch_xla.runtime as xr
    from torch_xla import _XLAC

    if _XLAC._xla_computation_cache_is_initialized():
        return None
    size, root = _cache_size(), Path(os.environ.pop(_PATH_VARIABLE, "") or _default_folder("torch_xla")).absolute()
    if not size:
        return None
    if root.match("rank_*/current"):  # that of the process which has started this one
        root = root.parents[1]
    name = f"rank_{xr.global_ordinal()}"  # the same in each launch, and unique on a pod
    if os.environ.get("XLA_PERSISTENT_CACHE_READ_ONLY") in ("1", "true"):
        if found := next(filter(Path.is_dir, (root / name / _name_settings(), root / name, root)), None):
            os.environ[_PATH_VARIABLE] = str(found)
        return None
    try:
        slot = _take_slot(root, name)
        _link_to_settings(slot)
    except OSError as error:
        _report_unusable(error)
        return None
    os.environ[_PATH_VARIABLE] = str(slot / "current")
    _keep_small(root, "rank_*/graphs-*", size)
    return slot


def _take_slot(root: Path, name: str) -> Path:
    numbers = itertools.count(1)
    slot = root / name
    while True:
        slot.mkdir(parents=True, exist_ok=True)
        if _try_lock(slot / "lock"):
            return slot
        slot = root / f"{name}.{next(numbers)}"


def _name_settings() -> str:
    import torch_xla.runtime as xr
    from torch_xla import _XLAC

    packages = (importlib.metadata.distributions(name=name) for name in ("torch", "torch_xla", "libtpu"))
    versions = [package.version for package in itertools.chain(*packages)]
    names = (name for name in os.environ if name.startswith(_LOWERING_VARIABLES) and "PERSISTENT_CACHE" not in name)
    variables = [(name, os.environ[name]) for name in sorted(names)]
    return f"graphs-{_digest(versions, variables, xr.process_count(), _XLAC._xla_get_mat_mul_precision())}"


def _link_to_settings(slot: Path) -> None:
    folder, link = slot / _name_settings(), slot / "current"
    link.unlink(missing_ok=True)
    folder.mkdir(exist_ok=True)
    link.symlink_to(folder.name)
    # Left by a kill or a full disk. torch_xla itself replaces an entry that it can't parse, but an empty one parses.
    for entry in folder.iterdir():
        if not entry.stat().st_size:
            entry.unlink()
