from torch.utils.data import DataLoader

from lightning.fabric import fabric as upstream
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def _setup_dataloader(
        self, dataloader: DataLoader, use_distributed_sampler: bool = True, move_to_device: bool = True
    ) -> DataLoader:
        wrapper = original(Fabric._setup_dataloader)(self, dataloader, use_distributed_sampler, move_to_device)
        self._strategy._step_watch.watch_loader(wrapper)
        return wrapper
