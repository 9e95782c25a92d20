"""Keeps the stored graphs of each precision of matrix products apart."""

from lightning.fabric.utilities.xla.persistent_cache import _link_to_settings, _use_cache_folder


def _follow_precision() -> None:
    from torch_xla import _XLAC

    set_precision = _XLAC._xla_set_mat_mul_precision

    def set_and_relink(precision: str) -> None:
        before = _XLAC._xla_get_mat_mul_precision()
        set_precision(precision)
        if precision != before and (slot := _use_cache_folder()):
            _link_to_settings(slot)

    _XLAC._xla_set_mat_mul_precision = set_and_relink
