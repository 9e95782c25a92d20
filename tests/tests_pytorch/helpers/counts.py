from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import note, notes


def count(name):
    """How often torch_xla has done something in this process."""
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters

    xm.wait_device_ops()
    return (counters.metric_data(name) or [0])[0]


class StepCounts(Callback):
    """Notes what each training step takes, without ending its graph. It needs one rank to a process."""

    def on_train_start(self, trainer, pl_module):
        import torch_xla.core.xla_model as xm

        self.series, self.all_reduces = [], 0
        all_reduce = xm.all_reduce

        def record(*args, **kwargs):
            self.all_reduces += 1
            return all_reduce(*args, **kwargs)

        xm.all_reduce = record

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        names = {"graphs": "ExecuteTime", "reads": "TransferFromDeviceTime", "compilations": "CompileTime"}
        self.series.append({"all-reduces": self.all_reduces, **{key: count(name) for key, name in names.items()}})
        note(trainer.default_root_dir, "counts", self.series)


def steady_counts(folder, warm_up=4):
    """For each kind of count, the values that it has had in a step, on any rank."""
    found = {}
    for series in notes(folder, "counts").values():
        for before, after in zip(series[warm_up:], series[warm_up + 1 :]):
            for key in before:
                found.setdefault(key, set()).add(after[key] - before[key])
    return found
