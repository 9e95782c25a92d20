"""Makes views right beneath functionalization, where the table's kernels and PyTorch's own composites run.

There torch_xla takes them with ``as_strided``, which for a slice reads the tensor that it was cut from.

"""

import warnings

import torch

from lightning.fabric.utilities.kernels.call import _operator

_COPIES = {
    "permute": "permute_copy",
    "t": "t_copy",
    "slice.Tensor": "slice_copy.Tensor",
    "select.int": "select_copy.int",
}


def _copy_inner_views() -> torch.library.Library:
    """A script's own views never come here, since functionalization has made them copies already."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for view, copy in _COPIES.items():
            library.impl(view, _operator(copy), "XLA")
    return library
