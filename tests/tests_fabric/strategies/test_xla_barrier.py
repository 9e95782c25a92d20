import pytest

from lightning.fabric import Fabric


def _enter_different_barriers(fabric):
    fabric.barrier("ready" if fabric.is_global_zero else None)
    fabric.barrier("save" if fabric.global_rank == 1 else "load")


@pytest.mark.stock("DID NOT RAISE")
@pytest.mark.tpu(min_ranks=2)
def test_different_barriers_are_an_error():
    with pytest.raises(RuntimeError, match=r"ranks \[0, 2.*\] entered 'load' and ranks \[1\] entered 'save'"):
        Fabric(accelerator="tpu", devices="auto").launch(_enter_different_barriers)
