import os
from unittest import mock

import pytest

from lightning.fabric import Fabric
from lightning.fabric.accelerators import XLAAccelerator


@pytest.mark.stock("asked for tpu-env")
def test_no_metadata_query_without_chips():
    tpu = pytest.importorskip("torch_xla._internal.tpu", reason="torch-xla has wheels for Linux x86-64 only")
    asked = []

    def metadata(key):
        asked.append(key)
        return "ACCELERATOR_TYPE: v3-8"

    with (
        mock.patch.object(tpu, "_get_metadata", metadata),
        mock.patch.object(tpu, "num_available_chips", return_value=0),
        mock.patch.dict(os.environ),
    ):
        os.environ.pop("TPU_SKIP_MDS_QUERY", None)
        try:
            XLAAccelerator.auto_device_count.cache_clear()
            XLAAccelerator.is_available.cache_clear()
            assert not isinstance(Fabric().accelerator, XLAAccelerator)
        finally:
            XLAAccelerator.auto_device_count.cache_clear()
            XLAAccelerator.is_available.cache_clear()
    assert not asked, f"asked for {asked[0]}"
