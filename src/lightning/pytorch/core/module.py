from lightning.pytorch.core import module as upstream
from lightning.pytorch.trainer.connectors.logger_connector.repeats import _skips_repeated_checks
from lightning_tpu.graft import Amend


class LightningModule(upstream.LightningModule, metaclass=Amend):
    log = _skips_repeated_checks(upstream.LightningModule.log)
