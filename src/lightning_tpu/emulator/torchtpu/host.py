"""Makes TorchTPU find an emulated host's chips. Each step runs right after one of its modules is imported."""

import functools
import os
import sys
import warnings
from typing import Any

from lightning_tpu.emulator.children import end_children_with_their_parents
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.torchtpu import plugin, ranks
from lightning_tpu.emulator.torchtpu.environment import plugin_path
from lightning_tpu.import_hook import after_import


@functools.cache
def emulate_on_import() -> None:
    after_import("torch_tpu._internal.utils.hardware", _show_chips)
    after_import("torch_tpu._loader", _stand_in)


def _show_chips(hardware: str) -> None:
    def scan() -> tuple[int, dict[int, str]]:
        count = Settings.from_environment().topology.processes
        return count, {1: "1,1,1", count: f"{count},1,1"}

    def name() -> str:
        return f"TPU {Settings.from_environment().topology.accelerator_type.partition('-')[0].replace('litepod', 'e')}"

    os.environ["TPU_LIBRARY_PATH"] = plugin_path()  # whatever an installed libtpu has set
    warnings.filterwarnings("ignore", ".* the XLA_FLAGS environment variable is an experimental")  # which we have set
    plugin.adapt(plugin_path(), ranks.on_start)
    ranks.hide_until_start()
    vars(sys.modules[hardware]).update(_scan_pci_tpus=scan, get_tpu_device_name=name)
    if Settings.from_environment().end_with_parent:
        end_children_with_their_parents()


def _stand_in(loader: str) -> None:
    import torch

    sys.modules[loader].load()  # which PyTorch is about to call
    backends = torch.distributed.Backend._plugins
    real = backends["TPU_DIST"].creator_fn

    def create_group(store: Any, rank: int, size: int, timeout: Any) -> Any:
        from lightning_tpu.emulator.torchtpu import joining
        from lightning_tpu.emulator.torchtpu.group import EmulatedGroup

        if int(os.environ.get("WORLD_SIZE", size)) == 1:
            return real(store, rank, size, timeout)
        torch.empty(1, device="tpu").cpu()  # the real group starts the runtime too
        ranks.check_start()
        joining.check_group(store, size, timeout)
        return EmulatedGroup(store, rank, size, timeout)

    for name in ("TPU_DIST", "TPU"):
        backends[name] = backends[name]._replace(creator_fn=create_group)
    from lightning_tpu.emulator.torchtpu.operators import supply_operators

    supply_operators()
    # The plugin lacks the kernels of the others
    for name in ("flash", "mem_efficient", "overrideable"):
        getattr(torch._C, f"_set_sdp_use_{name}")(False)
