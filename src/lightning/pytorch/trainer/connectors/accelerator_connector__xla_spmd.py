from collections.abc import Iterable
from typing import Optional, Union

from lightning.fabric.connector import _PRECISION_INPUT
from lightning.pytorch.accelerators import Accelerator, XLAAccelerator
from lightning.pytorch.plugins import _PLUGIN_INPUT
from lightning.pytorch.strategies import FSDPStrategy, Strategy
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    def _check_config_and_set_final_flags(
        self,
        strategy: Union[str, Strategy],
        accelerator: Union[str, Accelerator],
        precision: Optional[_PRECISION_INPUT],
        plugins: Optional[Union[_PLUGIN_INPUT, Iterable[_PLUGIN_INPUT]]],
        sync_batchnorm: bool,
    ) -> None:
        is_fsdp = type(strategy) is FSDPStrategy or strategy in ("xla_fsdp", *FSDPStrategy.get_registered_strategies())
        may_be_tpu = accelerator in ("tpu", "auto") or isinstance(accelerator, XLAAccelerator)
        if is_fsdp and may_be_tpu and XLAAccelerator.is_available():
            raise ValueError("The Trainer has no FSDP on a TPU. To shard the model, pass `strategy='xla_spmd'`.")
        original(_AcceleratorConnector._check_config_and_set_final_flags)(
            self, strategy, accelerator, precision, plugins, sync_batchnorm
        )
