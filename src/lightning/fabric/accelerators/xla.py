import functools

from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @staticmethod
    @override
    @functools.lru_cache(maxsize=1)
    def auto_device_count() -> int:
        if upstream._XLA_AVAILABLE and upstream._XLA_GREATER_EQUAL_2_1:
            from torch_xla._internal.tpu import num_available_chips

            # This reads only the PCI bus. Counting cores asks the cloud's metadata server, without a time-out.
            if num_available_chips() == 0:
                return 0
        return original(XLAAccelerator.auto_device_count)()
