"""Lets the launcher's one rank stand for all of its host, wherever ranks meet without a graph."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from lightning_tpu.check.script.wrapping import around


def install(package: str) -> None:
    launchers = f"{package}.strategies.launchers"
    # Said of ranks that are all the same one
    warnings.filterwarnings(
        "ignore", r"All \d+ ranks got the same first batch|Each rank runs all that|Every rank reads the same"
    )

    @around(f"{launchers}.supervised.board:_ProgressBoard.__init__")
    def share_one_entry(initialize: Callable, board: Any, size: int) -> None:
        initialize(board, size)
        board.ranks = [board.ranks[0]] * size

    @around(f"{package}.utilities.xla.patches.gather_by_sum:_own_parts")
    def fill_all_parts(own_parts: Callable, groups: Any) -> list[bool]:
        return [True] * len(own_parts(groups))

    @around(f"{package}.utilities.xla.patches.alike_graphs:_are_alike_over_sockets")
    def agree(_compare: Callable, numbers: tuple, **_: Any) -> list[bool]:
        return [True] * len(numbers)

    @around(f"{launchers}.xla_script:_rerun_script")
    def refuse_copies(*_: Any) -> None:
        raise _BecomeRank

    @around(f"{launchers}.xla:_XLALauncher._start_script_ranks")
    def become_rank(start: Callable, launcher: Any) -> bool:
        """``fabric.launch()`` without a function would run the script again for each rank."""
        try:
            return start(launcher)
        except _BecomeRank:
            parent = importlib.import_module(f"{launchers}.supervised.rerun")._PARENT_VARIABLE
            size = str(launcher._strategy.num_processes)
            os.environ.update({parent: str(os.getppid()), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": size})
            launcher.__init__(launcher._strategy)
            return True

    broadcast = importlib.import_module(f"{package}.utilities.xla.objects")._broadcast_object

    def from_rank_zero(obj: Any, src: int) -> Any:
        return broadcast(obj, 0)  # no other rank could send

    for name, module in list(sys.modules.items()):
        if "lightning" in name and vars(module).get("_broadcast_object") is broadcast:
            vars(module)["_broadcast_object"] = from_rank_zero


class _BecomeRank(Exception):
    pass
