"""The results that may differ from the CPU's, each with its reason. Their shapes and types must still be equal."""

import re
from typing import NamedTuple


class Excuse(NamedTuple):
    """Both patterns must match whole. They meet names like ``roll`` or ``roll int64``, and ``output 1``."""

    reason: str
    entries: str
    results: str = ".*"
    any_form: bool = False  # whether the shape and the type may differ too


EXCUSES = (
    Excuse("Uninitialized memory holds anything.", r"(new_)?empty.*|resize_|resize_as_"),
    Excuse(
        "A device has another generator.",
        r"rand.*|bernoulli|multinomial|normal.*|uniform|cauchy|exponential|geometric|log_normal|(svd|pca)_lowrank"
        r"|nn\..*([dD]ropout(\dd|\.with_train)?|rrelu|RReLU|fractional_max_pool\dd|LazyConv.*)",
    ),
    Excuse("A singular vector or an eigenvector has either sign.", r"(linalg\.)?svd", "output [02]|gradient 0"),
    Excuse("A singular vector or an eigenvector has either sign.", r"linalg\.eigh", "output 1|gradient 0"),
    Excuse("The CPU rounds a remainder up to the divisor itself, which TorchTPU gives as 0.", "remainder bfloat16"),
    Excuse("A step that is 4 in exact arithmetic can be rounded to just below it, and is cut.", "linspace.* int64"),
    Excuse("Only autograd calls it, and never with integers.", "native_dropout_backward (int64|bool)", any_form=True),
    Excuse("PyTorch doesn't say which way a mean of integers rounds.", r"(scatter|index)_reduce\.mean int64"),
    Excuse("It computes in bfloat16, whatever the weight's type.", "optim.Muon", "step 0"),
    Excuse(
        "Along a dimension of one, the gradient is 0 as the difference of two large terms, each rounded by itself.",
        "nn.functional.normalize bfloat16",
        "gradient 0",
    ),
    Excuse(
        "A grid in bfloat16 meets the border exactly. There the slope of either side is a gradient.",
        r"(grid_sampler_\dd|nn.functional.grid_sample) bfloat16",
        "gradient [13]",
    ),
    Excuse("PyTorch leaves open which of equal values is picked.", "topk|kthvalue", "output 1|gradient 0"),
    Excuse(
        "Only the backward reads these statistics, and PyTorch's own GPU kernels give them other shapes and types.",
        "_?native_(batch|layer)_norm(_legit)?|_batch_norm_with_update",
        "output [123]",
        any_form=True,
    ),
)
IN_BFLOAT16 = ("optim.Muon",)  # whose other results get that tolerance


def excuse_for(entry, dtype, result):
    names = entry, f"{entry} {str(dtype).removeprefix('torch.')}"
    fitting = (excuse for excuse in EXCUSES if any(re.fullmatch(excuse.entries, name) for name in names))
    return next((excuse for excuse in fitting if re.fullmatch(excuse.results, result)), None)
