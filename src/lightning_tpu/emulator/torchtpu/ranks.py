"""The plugin can't join other processes, so each runtime starts as a world of one, whatever rank it stands for.

The runtime reads the process's variables when it starts, and Python reads its own copy. Until then, the two differ.
"""

import os

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.torchtpu import program_cache

_ALONE = {
    "RANK": "0",
    "LOCAL_RANK": "0",
    "WORLD_SIZE": "1",
    "TORCH_TPU_SLICEBUILDER_ADDRESSES": "localhost:8070",
    "TORCH_TPU_TOPOLOGY": "1,1,1",
}
_put = os.putenv
_at_start: dict[str, str] = {}


def hide_until_start() -> None:
    def put(name: bytes, value: bytes) -> None:
        _put(name, _ALONE.get(os.fsdecode(name), value))

    os.putenv = put  # type: ignore[assignment]
    os.environ.update(_own())


def on_start() -> None:
    os.putenv = _put
    _at_start.update(_own())
    os.environ.update(_at_start)
    program_cache.keep_to_process()


def check_start() -> None:
    """The real runtime would go on as what it was when it started, and its collectives would hang."""
    if _at_start != _own() or len(_at_start) < len(_ALONE):
        raise EmulatorError(
            f"The runtime has started with {_at_start or 'no rank variables'}, and can't join a group of several ranks"
            f" with {_own()}. Set all of {', '.join(_ALONE)} before anything starts it."
        )


def _own() -> dict[str, str]:
    return {name: os.environ[name] for name in _ALONE if name in os.environ}
