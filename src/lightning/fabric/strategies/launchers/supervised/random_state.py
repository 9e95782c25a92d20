"""Lets random streams go on from one launch to the next, as they do in one process."""

import hashlib
from typing import Any

import torch

from lightning.fabric.utilities.seed import _set_rng_states

# For each seed, the state of torch's generator at the first launch with it
_first_states: dict[int, int] = {}


def _seed_for_devices() -> int:
    """A device's generator ends with its worker, so each launch takes a seed from where the host's stream stands.

    Seeding the host again, in whatever way, then repeats the devices' streams too.

    """
    seed = torch.initial_seed()
    state = int.from_bytes(hashlib.sha256(torch.get_rng_state().numpy()).digest()[:7], "little")  # type: ignore[arg-type]
    return seed if _first_states.setdefault(seed, state) == state else state


def _continue_streams(states: dict[str, Any]) -> None:
    """Moves the main process's generators to where rank 0 has left its own."""
    has_drawn = not torch.equal(states["torch"], torch.get_rng_state())
    _set_rng_states(states)
    if not has_drawn:  # or the devices would get the same seed again
        torch.rand(1, device="cpu")
