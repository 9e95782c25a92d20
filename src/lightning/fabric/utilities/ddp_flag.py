"""Lets a script that names DDP, as most GPU scripts do, run on an accelerator with a strategy of its own."""

from typing import Any

from lightning.fabric.utilities.rank_zero import rank_zero_info


def _replace_ddp(connector: Any, ddp_class: type) -> None:
    """Takes the connector and the ``DDPStrategy`` of Fabric, or those of the Trainer."""
    flag, accelerator = connector._strategy_flag, connector.accelerator
    is_ddp = type(flag) is ddp_class or (isinstance(flag, str) and flag.partition("_")[0] == "ddp")
    if is_ddp and accelerator._replaces_ddp is True:
        connector._strategy_flag = connector._choose_strategy()
        rank_zero_info(f"The DDP strategy runs as the `{type(accelerator).__name__}`'s own, without its options.")
