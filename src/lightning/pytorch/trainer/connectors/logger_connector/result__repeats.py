from typing import Any, Optional

from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning_tpu.graft import Amend


class _ResultMetric(upstream._ResultMetric, metaclass=Amend):
    # The arguments with which `self.log` has last accepted this item
    _checked_call: Optional[dict[str, Any]] = None
