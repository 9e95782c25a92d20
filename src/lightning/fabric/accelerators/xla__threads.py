import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.two_ranks.data_pipes import _walk_data_pipes_in_turn
from lightning.fabric.utilities.xla.two_ranks.new_threads import _pass_rank_to_new_threads
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process
from lightning_tpu.graft import Amend


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        if _is_replicated() and _shares_process():
            _pass_rank_to_new_threads()
            _walk_data_pipes_in_turn()
