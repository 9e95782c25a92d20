"""torch_xla's cache of compiled graphs on disk has no lock, so processes must not write to one folder."""

import functools
import os

_PATH_VARIABLE = "XLA_PERSISTENT_CACHE_PATH"


@functools.cache
def _use_own_cache_folder() -> None:
    """Call it in a process that is one of several, between the start of the runtime and the first graph.

    The folder is named after the process's first global rank, which is the same in each launch and unique on a pod.

    """
    import torch_xla.runtime as xr

    if shared := os.environ.get(_PATH_VARIABLE):
        own = os.path.join(shared, f"rank_{xr.global_ordinal()}")
        # A cache that was filled without these folders can be shared if nobody writes to it
        is_read_only = os.environ.get("XLA_PERSISTENT_CACHE_READ_ONLY") in ("1", "true")
        if not is_read_only or os.path.isdir(own):
            os.environ[_PATH_VARIABLE] = own
