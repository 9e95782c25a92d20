"""What ``self.log`` has accumulated in the current training epoch, and the latest values that monitors read."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.loops.resuming.own_state import _send
from lightning.pytorch.loops.resuming.plain import _from_plain, _to_plain
from lightning.pytorch.trainer.connectors.logger_connector.result import _Metadata, _Sync
from lightning.pytorch.trainer.connectors.logger_connector.shared_values import _COMBINE

_LATEST = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics")
_BOOKS = ("_unshared", "_batches", "_layouts", "_is_past_first_step")


def _logged_values(trainer: "pl.Trainer") -> dict[str, Any]:
    results, items = trainer.fit_loop.epoch_loop._results, {}
    for key, item in results.items():
        sync = item.meta.sync
        options = {**vars(item.meta), "reduce_fx": item.meta.reduce_fx.__name__, "_sync": None}
        with suppress(TypeError):  # a process group of the script's own
            items[key] = _to_plain({
                "options": options,
                "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only, "_group": sync.group},
                "totals": {name: getattr(item, name) for name in item._defaults} if item.is_tensor else None,
                "rest": {name: getattr(item, name) for name in ("_forward_cache", "_computed", "has_reset")},
            })
    return {
        "items": items,
        "books": _to_plain({name: getattr(results, name) for name in _BOOKS}),
        "latest": _to_plain({name: getattr(trainer._logger_connector, name) for name in _LATEST}),
    }


def _set_logged_values(trainer: "pl.Trainer", own: dict[str, Any], counted: Sequence[dict[str, Any]]) -> None:
    """The epoch's totals are those of the ranks in ``counted``, and the rest is from ``own``."""
    results, send = trainer.fit_loop.epoch_loop._results, functools.partial(_send, trainer)
    results.clear()
    for key, plain in {key: plain for its in (*counted, own) for key, plain in its["items"].items()}.items():
        saved = _from_plain(plain, send)
        meta = _Metadata(**saved["options"])
        meta.sync = _Sync(**saved["sync"])
        results._add(key, meta, saved["totals"] is not None, trainer)
        vars(results[key]).update(saved["rest"], _is_restored=True)
        parts = [_from_plain(its["items"][key], send)["totals"] for its in counted if key in its["items"]]
        for name in (saved["totals"] or ()) if parts else ():
            combine = _COMBINE[meta.reduce_fx.__name__]
            setattr(results[key], name, functools.reduce(combine, (part[name] for part in parts)))
    vars(results).update(_from_plain(own["books"]))
    vars(trainer._logger_connector).update(_from_plain(own["latest"], send))
