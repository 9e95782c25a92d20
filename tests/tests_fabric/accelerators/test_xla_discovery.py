import sys
from unittest import mock

import pytest

from lightning.fabric.accelerators import XLAAccelerator, xla


@pytest.mark.stock("asks the metadata server")
def test_devices_are_not_counted_without_chips(monkeypatch):
    tpu = mock.Mock(num_available_chips=lambda: 0)
    tpu.num_available_devices.return_value = 0
    for name in ("torch_xla", "torch_xla._internal"):
        monkeypatch.setitem(sys.modules, name, mock.Mock(tpu=tpu))
    monkeypatch.setitem(sys.modules, "torch_xla._internal.tpu", tpu)
    monkeypatch.setattr(xla, "_XLA_AVAILABLE", True)
    monkeypatch.setattr(xla, "_XLA_GREATER_EQUAL_2_1", True)
    XLAAccelerator.auto_device_count.cache_clear()
    try:
        assert XLAAccelerator.auto_device_count() == 0
    finally:
        XLAAccelerator.auto_device_count.cache_clear()
    assert not tpu.num_available_devices.called, "counting devices asks the metadata server"
