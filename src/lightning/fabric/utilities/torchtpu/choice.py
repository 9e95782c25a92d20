"""Turns what a script has asked for into TorchTPU's version of it."""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from lightning.fabric.accelerators import xla
from lightning.fabric.utilities.patches import index as shared
from lightning.fabric.utilities.rank_zero import rank_zero_info, rank_zero_warn
from lightning.fabric.utilities.torchtpu.joining import _host_count
from lightning.fabric.utilities.torchtpu.patches.index import _PATCHES, _When
from lightning.fabric.utilities.torchtpu.patches.layers import _gather_in_step, _is_one_of_several
from lightning.fabric.utilities.torchtpu.persistent_cache import _name_cache_folders
from lightning.fabric.utilities.torchtpu.runtime import _TORCHTPU_AVAILABLE, _chip_count
from lightning.fabric.utilities.torchtpu.slowness import _TORCHTPU_STEP_WATCH


def _choose_torchtpu(connector: Any, accelerator_class: type) -> None:
    """Takes the connector and the accelerator of Fabric, or those of the Trainer."""
    if _means_torchtpu(connector._accelerator_flag):
        connector._accelerator_flag = accelerator_class()
        connector._strategy_flag = _strategy_without_xla(connector._strategy_flag)


def _take_chosen_chip(connector: Any, accelerator_class: type) -> None:
    """Turns ``devices=[i]`` into one device, and leaves ``i`` for the strategy."""
    chosen = re.fullmatch(r"\[(\d+)]|\((\d+),\)|(\d+),", str(connector._devices_flag))
    if chosen and isinstance(connector._accelerator_flag, accelerator_class):
        if (index := int(chosen[chosen.lastindex or 0])) >= _chip_count():
            raise ValueError(
                f"This TPU has the chips 0 to {_chip_count() - 1}. Got `devices={connector._devices_flag!r}`."
            )
        connector._devices_flag, connector._chosen_chip = 1, index


def _means_torchtpu(accelerator: Any) -> bool:
    """Whether the flag asks for a TPU, and TorchTPU is the backend that is installed."""
    if accelerator != "tpu":
        return False
    if not _TORCHTPU_AVAILABLE and not xla._XLA_AVAILABLE:
        for runtime in filter(importlib.util.find_spec, ("torch_xla", "torch_tpu")):
            importlib.import_module(runtime)  # raises what is wrong with it
        raise ModuleNotFoundError(
            f"A TPU needs `torch-tpu` with torch 2.11 or newer, or else `torch-xla`. Install one. {xla._XLA_AVAILABLE}"
        )
    if _TORCHTPU_AVAILABLE and xla._XLA_AVAILABLE:
        raise RuntimeError(
            "Both `torch-xla` and `torch-tpu` are installed, and they can't share an environment. Uninstall one, or"
            " give each an environment of its own. `torch-xla` needs torch 2.9 or older, and `torch-tpu` 2.11 or newer."
        )
    return bool(_TORCHTPU_AVAILABLE)


def _strategy_without_xla(flag: Any) -> Any:
    if flag in ("xla", "single_xla", "xla_debug"):
        rank_zero_info(f"`strategy={flag!r}` is for torch_xla. It runs as TorchTPU's own strategy.")
        return "auto"
    if isinstance(flag, str) and ("fsdp" in flag or flag.startswith("xla")):
        raise ValueError(f"TorchTPU has no `strategy={flag!r}`. To shard a model, use `ModelParallelStrategy`.")
    return flag


def _is_mixed(plugin: Any, flag: str, mixed_class: type) -> bool:
    """Whether the script asks for mixed precision, and has no plugin of its own for that."""
    if plugin is not None and type(plugin) is not mixed_class:
        return False
    precision = getattr(plugin, "precision", flag)
    if precision == "16-mixed":
        rank_zero_warn("TorchTPU can't scale gradients, so `precision='16-mixed'` runs as `'bf16-mixed'`.")
    return precision in ("16-mixed", "bf16-mixed")


def _move_to_torchtpu(connector: Any, versions: Mapping[type, type]) -> None:
    """Makes the strategy that the connector has built the one that ``versions`` gives for its class."""
    connector._num_nodes_flag = max(connector._num_nodes_flag, _host_count())
    for general, special in versions.items():
        _specialize(connector.strategy, general, special)
    connector.strategy._step_watch = _TORCHTPU_STEP_WATCH
    _name_cache_folders()
    _PATCHES.apply(_When.STRATEGY)
    shared._PATCHES.apply(shared._When.DEVICE)
    shared._PATCHES.apply(shared._When.COLLECTIVES, _gather_in_step, _is_one_of_several)


def _specialize(strategy: Any, general: type, special: type) -> None:
    """Makes a ``general`` strategy a ``special`` one in place, so that its options and a user's overrides hold."""
    cls = type(strategy)
    if isinstance(strategy, general) and not isinstance(strategy, special):
        names = {"__module__": cls.__module__}
        strategy.__class__ = special if issubclass(special, cls) else type(cls.__name__, (cls, special), names)


def _require_own(strategy: Any, own: type) -> None:
    if not isinstance(strategy, own):
        raise ValueError(
            f"`{type(strategy).__name__}` can't run on TorchTPU. Leave `strategy='auto'`, or to shard a model use"
            " `ModelParallelStrategy`."
        )
