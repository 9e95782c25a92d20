from typing import Any, Optional

from lightning.fabric.utilities import seed as upstream
from lightning.fabric.utilities.torchtpu.runtime import _generator, _is_running
from lightning.fabric.utilities.xla.device import _seed_xla_devices, _set_xla_rng_state, _xla_rng_state
from lightning_tpu.graft import original


def seed_everything(seed: Optional[int] = None, workers: bool = False, verbose: bool = True) -> int:
    seed = original(upstream.seed_everything)(seed, workers, verbose)
    _seed_xla_devices(seed)
    return seed


def _collect_rng_states(include_cuda: bool = True) -> dict[str, Any]:
    states = original(upstream._collect_rng_states)(include_cuda)
    if include_cuda and _is_running():
        states["torch.tpu"] = _generator().get_state()
    if include_cuda and (state := _xla_rng_state()) is not None:
        states["torch.xla"] = state
    return states


def _set_rng_states(rng_state_dict: dict[str, Any]) -> None:
    if "torch.tpu" in rng_state_dict:
        _generator().set_state(rng_state_dict["torch.tpu"])
    _set_xla_rng_state(rng_state_dict.get("torch.xla"))
    original(upstream._set_rng_states)(rng_state_dict)
