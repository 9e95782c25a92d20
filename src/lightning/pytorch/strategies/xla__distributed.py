from contextlib import AbstractContextManager

from typing_extensions import override

from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _broadcasts_sigterm = False  # it would wait for the device on every step

    @override
    def setup_environment(self) -> None:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.xla.distributed.world import _join_default_group

        original(XLAStrategy.setup_environment)(self)
        _join_default_group(self._is_in_training_batch)

    def _is_in_training_batch(self) -> bool:
        trainer = getattr(self.lightning_module, "_trainer", None)
        if trainer is None or not trainer.training:
            return False
        batches = trainer.fit_loop.epoch_loop.batch_progress.current
        return batches.ready > batches.completed

    def _process_group_of_one(self) -> AbstractContextManager:
        from lightning.fabric.utilities.xla.distributed.world import _in_a_world_of_one

        return _in_a_world_of_one()
