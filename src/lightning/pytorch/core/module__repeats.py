from typing import Any, Callable, Optional, Union

from lightning.pytorch.core import module as upstream
from lightning.pytorch.trainer.connectors.logger_connector.repeats import _skips_repeated_checks
from lightning.pytorch.utilities.types import _METRIC
from lightning_tpu.graft import Amend, original


class LightningModule(upstream.LightningModule, metaclass=Amend):
    @_skips_repeated_checks
    def log(
        self,
        name: str,
        value: _METRIC,
        prog_bar: bool = False,
        logger: Optional[bool] = None,
        on_step: Optional[bool] = None,
        on_epoch: Optional[bool] = None,
        reduce_fx: Union[str, Callable[[Any], Any]] = "mean",
        enable_graph: bool = False,
        sync_dist: bool = False,
        sync_dist_group: Optional[Any] = None,
        add_dataloader_idx: bool = True,
        batch_size: Optional[int] = None,
        metric_attribute: Optional[str] = None,
        rank_zero_only: bool = False,
    ) -> None:
        return original(LightningModule.log)(
            self,
            name,
            value,
            prog_bar,
            logger,
            on_step,
            on_epoch,
            reduce_fx,
            enable_graph,
            sync_dist,
            sync_dist_group,
            add_dataloader_idx,
            batch_size,
            metric_attribute,
            rank_zero_only,
        )
