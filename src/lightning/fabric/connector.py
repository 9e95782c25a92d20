from lightning.fabric import connector as upstream
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.utilities.rank_zero import rank_zero_info
from lightning_tpu.graft import Amend, original


class _Connector(upstream._Connector, metaclass=Amend):
    def _check_strategy_and_fallback(self) -> None:
        flag = self._strategy_flag
        is_ddp = type(flag) is DDPStrategy or (isinstance(flag, str) and flag.partition("_")[0] == "ddp")
        if is_ddp and self.accelerator._replaces_ddp is True:
            self._strategy_flag = self._choose_strategy()
            rank_zero_info(
                f"The DDP strategy runs as the `{type(self.accelerator).__name__}`'s own, without its options."
            )
        original(_Connector._check_strategy_and_fallback)(self)
