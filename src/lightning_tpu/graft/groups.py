"""The groups of edits. Each goes on or off as a whole, so no user runs a combination that we have not tested."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lightning_tpu.backend import TORCHTPU, XLA

EDITS = Path(__file__).parents[1] / "edits"
# Where Lightning lacks one of these, it lacks the feature, and there is nothing to mend
ADDED_IN_2_6 = ("pytorch/callbacks/weight_averaging.py",)


class Group(NamedTuple):
    """Paths are those of Lightning's files, at which our edits of them lie too.

    Attributes:
        loses: Completes the warning "You may lose ...", for when the group is off.
        strategies: The new strategies, by their module. Their package imports and registers them.
        backend: The runtime that needs the group, or ``None`` for both.

    """

    name: str
    loses: str
    files: tuple[str, ...]
    strategies: Mapping[str, str] = {}
    backend: str | None = None


# What both runtimes need of the Trainer and of Fabric
_CORE = (
    "fabric/accelerators/accelerator.py",
    "fabric/connector.py",
    "fabric/fabric.py",
    "fabric/strategies/launchers/launcher.py",
    "fabric/strategies/strategy.py",
    "fabric/utilities/cloud_io.py",
    "fabric/utilities/load.py",
    "fabric/utilities/seed.py",
    "fabric/utilities/throughput.py",
    "fabric/wrappers.py",
    "pytorch/callbacks/prediction_writer.py",
    "pytorch/callbacks/weight_averaging.py",
    "pytorch/core/module.py",
    "pytorch/loggers/tensorboard.py",
    "pytorch/loops/evaluation_loop.py",
    "pytorch/loops/fit_loop.py",
    "pytorch/loops/optimization/automatic.py",
    "pytorch/loops/prediction_loop.py",
    "pytorch/loops/training_epoch_loop.py",
    "pytorch/strategies/ddp.py",
    "pytorch/strategies/launchers/launcher.py",
    "pytorch/strategies/strategy.py",
    "pytorch/trainer/call.py",
    "pytorch/trainer/connectors/accelerator_connector.py",
    "pytorch/trainer/connectors/checkpoint_connector.py",
    "pytorch/trainer/connectors/data_connector.py",
    "pytorch/trainer/connectors/logger_connector/logger_connector.py",
    "pytorch/trainer/connectors/logger_connector/result.py",
    "pytorch/trainer/connectors/signal_connector.py",
    "pytorch/trainer/trainer.py",
    "pytorch/tuner/lr_finder.py",
    "pytorch/utilities/combined_loader.py",
)

GROUPS = (
    Group(
        "csv-logger",
        loses="the rows of `metrics.csv`, at a kill or a full disk",
        files=("fabric/loggers/csv_logs.py", "pytorch/loggers/csv_logs.py"),
    ),
    Group(
        "torch_xla",
        loses="logs, trained weights and predictions with torch_xla, where a job can also hang",
        files=(
            *_CORE,
            "fabric/accelerators/xla.py",
            "fabric/plugins/environments/xla.py",
            "fabric/plugins/io/xla.py",
            "fabric/plugins/precision/xla.py",
            "fabric/strategies/launchers/xla.py",
            "fabric/strategies/single_xla.py",
            "fabric/strategies/xla.py",
            "fabric/strategies/xla_fsdp.py",
            "fabric/utilities/data.py",
            "pytorch/accelerators/xla.py",
            "pytorch/callbacks/progress/tqdm_progress.py",
            "pytorch/plugins/precision/xla.py",
            "pytorch/strategies/launchers/xla.py",
            "pytorch/strategies/single_xla.py",
            "pytorch/strategies/xla.py",
            "pytorch/utilities/grads.py",
        ),
        strategies={
            "fabric/strategies/xla_spmd.py": "XLASPMDStrategy",
            "pytorch/strategies/xla_spmd.py": "XLASPMDStrategy",
        },
        backend=XLA,
    ),
    Group(
        "torchtpu",
        loses="the TPU with TorchTPU",
        files=(*_CORE, "pytorch/trainer/setup.py"),
        backend=TORCHTPU,
    ),
)


@functools.cache
def edited_files() -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for group in GROUPS for path in group.files))


@functools.cache
def new_modules() -> tuple[str, ...]:
    """The paths of our files that edit none of Lightning's."""
    return tuple(sorted({path.relative_to(EDITS).as_posix() for path in EDITS.rglob("*.py")} - {*edited_files()}))


def package_of(path: str) -> str:
    return path.partition("/")[0]
