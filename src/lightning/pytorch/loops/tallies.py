"""Warns of what training steps tally in an attribute, which can't be merged in general."""

import lightning.pytorch as pl
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.streams import _fingerprint
from lightning.pytorch.loops.step_code import _StepCode
from lightning.pytorch.utilities.libraries import _is_framework_class
from lightning.pytorch.utilities.rank_zero import rank_zero_warn

_STEP = (("on_train_batch_start",), ("training_step",), ("on_train_batch_end",))
_SAMPLE = 8  # of a list's last items


def _warn_of_tallies(trainer: "pl.Trainer", ranks: _Ranks) -> None:
    """A collective, if ``on_train_epoch_end`` reads what the steps have added to, and gathers nothing."""
    owners = [owner for owner in (trainer.lightning_module, *trainer.callbacks) if not _is_framework_class(type(owner))]
    used = _StepCode(owners, [("on_train_epoch_end",)]).mentions()
    if not used or any("gather" in name or "_reduce" in name or name in ("reduce", "sync_dist") for name in used):
        return
    steps = _StepCode(owners, _STEP)
    if not (names := used & steps.mentions()):
        return
    own = {
        f"{type(owner).__name__}.{name}": _fingerprint(value[-_SAMPLE:] if isinstance(value, list) else value)
        for owner in owners
        for name, value in vars(owner).items()
        if name in names and (isinstance(value, (list, dict)) or name in steps.carries())
    }
    others = ranks.gather(own, "comparison of tallies")
    if name := next((name for name in own if any(its.get(name) != own[name] for its in others)), None):
        rank_zero_warn(
            f"In `on_train_epoch_end`, `{name}` covers only the rows that one rank has trained on. A mean of it that"
            " you log is averaged over the ranks. For anything else, use `self.log(..., on_epoch=True)` in the step, a"
            " torchmetric, or `self.all_gather`."
        )
