import errno
import resource
import signal

import pytest
import torch

from lightning.fabric.plugins import XLACheckpointIO


@pytest.mark.emulated
def test_save_on_a_full_disk_says_so(tmp_path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    with pytest.raises(OSError, match="last.ckpt") as raised:
        XLACheckpointIO().save_checkpoint({"weight": torch.ones(100_000)}, tmp_path / "last.ckpt")
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())
