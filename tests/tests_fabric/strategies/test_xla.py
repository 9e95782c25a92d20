import pytest
from torch.utils.data import DataLoader

from tests_fabric.helpers.xla import on_every_rank


def _wrapper_attributes(fabric):
    inner = DataLoader(range(8), batch_size=2)
    wrapper = fabric.strategy.process_dataloader(inner)
    return [getattr(wrapper, name, None) is getattr(inner, name) for name in ("dataset", "batch_sampler", "sampler")]


@pytest.mark.stock("hidden attribute")
@pytest.mark.tpu
def test_xla_mp_device_dataloader_attribute(tmp_path):
    assert all(on_every_rank(_wrapper_attributes, tmp_path)[0]), "hidden attribute"
