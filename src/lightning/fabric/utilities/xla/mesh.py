"""A host's chips under SPMD, along the axes "data" and "tensor"."""

import functools
from typing import Any


@functools.cache
def _mesh(data_size: int, tensor_size: int) -> Any:
    from torch_xla.distributed.spmd import Mesh

    return Mesh(list(range(data_size * tensor_size)), (data_size, tensor_size), ("data", "tensor"))
